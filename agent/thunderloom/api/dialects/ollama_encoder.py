"""Encodes a reply for Ollama's API, whose streams are lines of JSON."""

import json
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from thunderloom.api.dialects.encoder import Frames, ReplyEncoder
from thunderloom.api.dialects.openai import describe_logprob
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.problem import Problem
from thunderloom.domain.request import Finished, Logprob, Prefill, Result, Token, ToolCall


class OllamaEncoder(ReplyEncoder):
    """For /api/generate."""

    CONTENT_TYPE = "application/x-ndjson"

    def __init__(self, model: str) -> None:
        super().__init__()
        self._model = model
        self._started_s = time.monotonic()
        self._calls_sent = 0
        self._result: Result | None = None

    def end(self) -> Frames:
        yield _line(self._part() | self._ending())

    def body(self) -> Json:
        result = self._result
        assert result, "the reply has finished"
        self._calls_sent = 0
        whole = self._part(result.text, result.reasoning, result.tool_calls, result.logprobs)
        return whole | self._ending()

    def without_reply(self, reason: str) -> Json:
        return self._part() | {"done": True, "done_reason": reason}

    def keep_alive(self) -> Frames:
        """An empty part, since clients parse every line."""
        yield _line(self._part())

    def explain(self, problem: Problem) -> Frames:
        yield from ()

    def fail(self, error: ApiError) -> Frames:
        yield _line(error.for_ollama())

    def _contents(self, text: str, thinking: Json, calls: Sequence[ToolCall]) -> Json:
        return {"response": text} | thinking

    def _begin(self, prefill: Prefill | None) -> Frames:
        yield from ()

    def _token(self, token: Token) -> Frames:
        if token.text or token.reasoning or token.tool_calls or token.logprob:
            logprobs = [token.logprob] if token.logprob else []
            yield _line(self._part(token.text, token.reasoning, token.tool_calls, logprobs))

    def _finish(self, finished: Finished) -> Frames:
        self._result = finished.result
        yield from ()

    def _part(
        self,
        text: str = "",
        thinking: str = "",
        calls: Sequence[ToolCall] = (),
        logprobs: Sequence[Logprob] = (),
    ) -> Json:
        part = {"model": self._model, "created_at": timestamp(time.time()), "done": False}
        part |= self._contents(text, {"thinking": thinking} if thinking else {}, calls)
        return part | ({"logprobs": list(map(describe_logprob, logprobs))} if logprobs else {})

    def _ending(self) -> Json:
        result = self._result
        assert result, "the reply has finished"
        total_ms = (time.monotonic() - self._started_s) * 1000
        prompt_ms = result.time_to_first_token_ms or 0
        durations_ms = {
            "total_duration": total_ms,
            "load_duration": max(0, total_ms - result.latency_ms),
            "prompt_eval_duration": prompt_ms,
            "eval_duration": _eval_ms(result),
        }
        return {name: round(ms * 1e6) for name, ms in durations_ms.items()} | {
            "done": True,
            "done_reason": "length" if result.finish_reason == "max_tokens" else "stop",
            "prompt_eval_count": result.prompt_tokens,
            "prompt_eval_cached_count": result.cached_tokens,
            "eval_count": result.completion_tokens,
        }


class OllamaChatEncoder(OllamaEncoder):
    def _contents(self, text: str, thinking: Json, calls: Sequence[ToolCall]) -> Json:
        message: Json = {"role": "assistant", "content": text} | thinking
        for call in calls:
            function = {"index": self._calls_sent, "name": call.name, "arguments": call.arguments}
            message.setdefault("tool_calls", []).append({"id": call.id, "function": function})
            self._calls_sent += 1
        return {"message": message}


def timestamp(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat().replace("+00:00", "Z")


def _eval_ms(result: Result) -> float:
    """Clients divide the count by this, so it is the count at the decode rate, and never zero."""
    if result.tokens_per_second:
        return 1000 * result.completion_tokens / result.tokens_per_second
    return result.latency_ms


def _line(data: Json) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode() + b"\n"

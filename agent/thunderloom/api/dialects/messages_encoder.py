"""Encodes a reply for Anthropic's Messages API, as content blocks that start and stop in turn."""

import json

from thunderloom.api.dialects.encoder import Frames, ReplyEncoder, frame, new_id
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Finished, Prefill, Result, Token, ToolCall

_SIGNATURE = "unsigned"  # some clients drop unsigned thinking blocks from their history


class MessagesEncoder(ReplyEncoder):
    def __init__(self, model: str) -> None:
        super().__init__()
        self._blocks: list[Json] = []
        self._open: str | None = None  # the last block's type, until it is stopped
        self._message: Json = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
        }

    def end(self) -> Frames:
        yield frame({"type": "message_stop"})

    def body(self) -> Json:
        return self._message

    def keep_alive(self) -> Frames:
        yield frame({"type": "ping"})

    def fail(self, error: ApiError) -> Frames:
        yield frame(error.for_anthropic())

    def _begin(self, prefill: Prefill | None) -> Frames:
        usage = _usage(prefill.prompt_tokens, prefill.cached_tokens) if prefill else _usage(0, 0)
        yield frame({"type": "message_start", "message": self._message | {"usage": usage}})

    def _token(self, token: Token) -> Frames:
        for kind, text in (("thinking", token.reasoning), ("text", token.text)):
            if text:
                yield from self._write(kind, text)
        for call in token.tool_calls:
            yield from self._call(call)

    def _finish(self, finished: Finished) -> Frames:
        result = finished.result
        if not self._blocks:
            yield from self._start("text", text="")
        yield from self._stop()
        ending = {"stop_reason": _stop_reason(result), "stop_sequence": result.stop_sequence}
        usage = _usage(result.prompt_tokens, result.cached_tokens, result.completion_tokens)
        self._message |= ending | {"usage": usage}
        yield frame({"type": "message_delta", "delta": ending, "usage": usage})

    def _write(self, kind: str, text: str) -> Frames:
        if self._open != kind:
            signature = {"signature": ""} if kind == "thinking" else {}
            yield from self._start(kind, **{kind: ""}, **signature)
        self._blocks[-1][kind] += text
        yield self._event("delta", delta={"type": f"{kind}_delta", kind: text})

    def _call(self, call: ToolCall) -> Frames:
        yield from self._start("tool_use", id=call.id, name=call.name, input={})
        self._blocks[-1]["input"] = call.arguments
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        yield self._event("delta", delta={"type": "input_json_delta", "partial_json": arguments})
        yield from self._stop()

    def _start(self, kind: str, **fields: object) -> Frames:
        yield from self._stop()
        self._open = kind
        self._blocks.append({"type": kind} | fields)
        yield self._event("start", content_block=self._blocks[-1])

    def _stop(self) -> Frames:
        if self._open == "thinking":
            self._blocks[-1]["signature"] = _SIGNATURE
            yield self._event("delta", delta={"type": "signature_delta", "signature": _SIGNATURE})
        if self._open:
            self._open = None
            yield self._event("stop")

    def _event(self, step: str, **fields: object) -> bytes:
        return frame({"type": f"content_block_{step}", "index": len(self._blocks) - 1} | fields)


def _usage(prompt_tokens: int, cached_tokens: int, output_tokens: int = 0) -> Json:
    """Anthropic's input tokens exclude the cached ones, whereas OpenAI's include them."""
    return {
        "input_tokens": prompt_tokens - cached_tokens,
        "cache_read_input_tokens": cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": output_tokens,
    }


def _stop_reason(result: Result) -> str:
    if result.finish_reason in ("max_tokens", "stop_sequence"):
        return result.finish_reason
    return "tool_use" if result.tool_calls else "end_turn"

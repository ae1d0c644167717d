"""Encodes a reply for Anthropic's Messages API, as content blocks that start and stop in turn."""

from base64 import b64decode, b64encode
from contextlib import suppress

from thunderloom.api.dialects.encoder import Frames, ReplyEncoder, frame, new_id
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Finished, Prefill, Result, Token, ToolCall, ToolCallDelta

_SIGNATURE = "unsigned"  # some clients drop unsigned thinking blocks from their history
_HIDDEN = "hidden:"  # begins a signature that carries the reasoning to the next turn


class MessagesEncoder(ReplyEncoder):
    def __init__(self, model: str, hides_reasoning: bool, is_silent: bool) -> None:
        """`is_silent`: the request only fills the prefix cache, and its one token is dropped."""
        super().__init__()
        self._hides_reasoning = hides_reasoning
        self._is_silent = is_silent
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
            if text and not self._is_silent:
                yield from self._write(kind, text)

    def _finish(self, finished: Finished) -> Frames:
        result = finished.result
        if self._is_silent:
            result = result.model_copy(
                update={"finish_reason": "max_tokens", "completion_tokens": 0}
            )
        elif not self._blocks:
            yield from self._start("text", text="")
        is_cut_off = self._open == "tool_use"
        yield from self._stop()
        if is_cut_off:
            self._blocks.pop()
        ending = {"stop_reason": _stop_reason(result), "stop_sequence": result.stop_sequence}
        usage = _usage(result.prompt_tokens, result.cached_tokens, result.completion_tokens)
        self._message |= ending | {"usage": usage}
        yield frame({"type": "message_delta", "delta": ending, "usage": usage})

    def _write(self, kind: str, text: str) -> Frames:
        if self._open != kind:
            signature = {"signature": ""} if kind == "thinking" else {}
            yield from self._start(kind, **{kind: ""}, **signature)
        self._blocks[-1][kind] += text
        if not (kind == "thinking" and self._hides_reasoning):
            yield self._event("delta", delta={"type": f"{kind}_delta", kind: text})

    def _begin_call(self, call: ToolCallDelta) -> Frames:
        return self._start("tool_use", id=call.id, name=call.name, input={})

    def _add_arguments(self, call: ToolCallDelta) -> Frames:
        delta = {"type": "input_json_delta", "partial_json": call.arguments}
        yield self._event("delta", delta=delta)

    def _end_call(self, call: ToolCall) -> Frames:
        self._blocks[-1]["input"] = call.arguments
        return self._stop()

    def _start(self, kind: str, **fields: object) -> Frames:
        yield from self._stop()
        self._open = kind
        self._blocks.append({"type": kind} | fields)
        yield self._event("start", content_block=self._blocks[-1])

    def _stop(self) -> Frames:
        if self._open == "thinking":
            block, signature = self._blocks[-1], _SIGNATURE
            if self._hides_reasoning:
                signature = _HIDDEN + b64encode(block["thinking"].encode()).decode()
                block["thinking"] = ""
            block["signature"] = signature
            yield self._event("delta", delta={"type": "signature_delta", "signature": signature})
        if self._open:
            self._open = None
            yield self._event("stop")

    def _event(self, step: str, **fields: object) -> bytes:
        return frame({"type": f"content_block_{step}", "index": len(self._blocks) - 1} | fields)


def signed_reasoning(signature: str) -> str:
    with suppress(ValueError):
        if signature.startswith(_HIDDEN):
            return b64decode(signature.removeprefix(_HIDDEN)).decode()
    return ""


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

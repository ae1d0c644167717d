"""Encodes a reply for OpenAI's Chat Completions."""

from collections.abc import Container, Sequence
from typing import ClassVar

from thunderloom.api.dialects.choices import ChoicesEncoder, StreamOptions
from thunderloom.api.dialects.encoder import Frames
from thunderloom.api.dialects.openai import custom_input, describe_logprob
from thunderloom.api.errors import Json
from thunderloom.domain.request import Logprob, Result, Token, ToolCall, ToolCallDelta


class ChatEncoder(ChoicesEncoder):
    ID_PREFIX, OBJECT, CHUNK_OBJECT = "chatcmpl-", "chat.completion", "chat.completion.chunk"
    EMPTY_DELTA: ClassVar = {"delta": {}}

    def __init__(self, model: str, options: StreamOptions, custom_tools: Container[str]) -> None:
        super().__init__(model, options)
        self._custom_tools = custom_tools
        self._call_index = -1  # within this sequence
        self._input_length = 0  # of the open custom call, as sent so far

    def _full_choice(self, result: Result) -> Json:
        content = None if result.tool_calls and not result.text else result.text
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if result.reasoning:
            message["reasoning_content"] = result.reasoning
        if result.tool_calls:
            message["tool_calls"] = list(map(self._describe_call, result.tool_calls))
        return {"message": message, "logprobs": _describe_logprobs(result.logprobs)}

    def _first_delta(self) -> Json:
        self._call_index = -1
        return {"delta": {"role": "assistant", "content": ""}}

    def _delta(self, token: Token) -> Json:
        released = {"content": token.text, "reasoning_content": token.reasoning}
        return {
            "delta": {name: value for name, value in released.items() if value},
            "logprobs": _describe_logprobs([token.logprob] if token.logprob else []),
        }

    def _begin_call(self, call: ToolCallDelta) -> Frames:
        self._call_index, self._input_length = self._call_index + 1, 0
        described = self._describe_call(call)
        if call.name in self._custom_tools:  # a chunk's `type` can only be function
            del described["type"]
        yield self._call_chunk(described)

    def _add_arguments(self, call: ToolCallDelta) -> Frames:
        if call.name not in self._custom_tools:
            yield self._call_chunk({"function": {"arguments": call.arguments}})
        elif piece := custom_input(self._arguments[call.id])[self._input_length :]:
            self._input_length += len(piece)
            yield self._call_chunk({"custom": {"input": piece}})

    def _call_chunk(self, fields: Json) -> bytes:
        return self._choice_chunk({"delta": {"tool_calls": [{"index": self._call_index} | fields]}})

    def _describe_call(self, call: ToolCall | ToolCallDelta) -> Json:
        arguments = self._arguments[call.id]
        if call.name in self._custom_tools:
            custom = {"name": call.name, "input": custom_input(arguments)}
            return {"id": call.id, "type": "custom", "custom": custom}
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, "type": "function", "function": function}


def _describe_logprobs(logprobs: Sequence[Logprob]) -> Json | None:
    return {"content": list(map(describe_logprob, logprobs)), "refusal": None} if logprobs else None

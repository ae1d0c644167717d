"""OpenAI's Chat Completions."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AliasChoices, AliasPath, Field, model_validator

from thunderloom.api.dialects.choices import ChoicesEncoder, StreamOptions
from thunderloom.api.dialects.content import Content, text_of
from thunderloom.api.dialects.openai import (
    ANY_OBJECT,
    STRING_AS_TYPE,
    Arguments,
    Function,
    arguments_of,
    describe_logprob,
    wants_thinking,
)
from thunderloom.api.dialects.request import ApiBaseModel, ApiRequest, tool_fields
from thunderloom.api.errors import Json
from thunderloom.domain.request import JsonObject, Logprob, Message, Result, Token, ToolCall


class _Call(ApiBaseModel):
    id: str
    name: str = Field(validation_alias=AliasPath("function", "name"))
    arguments: Arguments = Field({}, validation_alias=AliasPath("function", "arguments"))


class _Message(ApiBaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content = ()
    reasoning: str = Field("", validation_alias=AliasChoices("reasoning_content", "reasoning"))
    tool_calls: tuple[_Call, ...] = ()
    tool_call_id: str | None = None

    def to_message(self) -> Message:
        return Message(
            role="system" if self.role == "developer" else self.role,
            content=text_of(self.content),
            reasoning=self.reasoning,
            tool_calls=tuple(ToolCall(**call.model_dump()) for call in self.tool_calls),
            tool_call_id=self.tool_call_id,
        )


class _Tool(ApiBaseModel):
    type: str = "function"
    function: Function = Function()

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type == "function" and not self.function.name:
            raise ValueError("function.name is required")
        return self


class _ToolChoice(ApiBaseModel):
    type: Literal["auto", "none", "required", "function"] = "auto"
    function: Function = Function()


class _Format(ApiBaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonObject = Field(ANY_OBJECT, validation_alias=AliasPath("json_schema", "schema"))


class _TemplateOptions(ApiBaseModel):
    enable_thinking: bool | None = None


class ChatCompletionRequest(ApiRequest):
    FIELD_NAMES: ClassVar = {
        "max_tokens": ("max_completion_tokens", "max_tokens"),
        "num_sequences": ("n", "num_sequences"),
        "logprobs": ("top_logprobs",),
        "json_schema": ("response_format",),
        "must_call_tool": ("tool_choice",),
    }
    REFUSED_FIELDS: ClassVar = {"functions": "Give these as tools."}

    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: tuple[_Tool, ...] = ()
    tool_choice: Annotated[_ToolChoice, STRING_AS_TYPE] = _ToolChoice()
    response_format: _Format = _Format()
    logprobs: bool = False
    reasoning_effort: str | None = None
    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    stream_options: StreamOptions = StreamOptions()

    def encoder(self, model: str) -> "ChatEncoder":
        return ChatEncoder(model, self.stream_options)

    def _request_fields(self) -> Json:
        choice, requested = self.tool_choice, self.response_format
        tools = [tool.function.to_tool() for tool in self.tools if tool.type == "function"]
        only = choice.function.name if choice.type == "function" else None
        thinking = self.chat_template_kwargs.enable_thinking
        return tool_fields(tools, choice.type, only) | {
            "messages": [message.to_message() for message in self.messages],
            "json_schema": None if requested.type == "text" else requested.json_schema,
            "thinking": wants_thinking(self.reasoning_effort) if thinking is None else thinking,
        }

    def _sampling_fields(self) -> Json:
        return ({"logprobs": 0} if self.logprobs else {}) | super()._sampling_fields()


class ChatEncoder(ChoicesEncoder):
    ID_PREFIX, OBJECT, CHUNK_OBJECT = "chatcmpl-", "chat.completion", "chat.completion.chunk"
    EMPTY_DELTA: ClassVar = {"delta": {}}

    _calls_sent = 0  # within this sequence

    def _full_choice(self, result: Result) -> Json:
        content = None if result.tool_calls and not result.text else result.text
        message: Json = {"role": "assistant", "content": content, "refusal": None}
        if result.reasoning:
            message["reasoning_content"] = result.reasoning
        if result.tool_calls:
            message["tool_calls"] = [_describe_call(call) for call in result.tool_calls]
        return {"message": message, "logprobs": _describe_logprobs(result.logprobs)}

    def _first_delta(self) -> Json:
        self._calls_sent = 0
        return {"delta": {"role": "assistant", "content": ""}}

    def _delta(self, token: Token) -> Json:
        calls = enumerate(token.tool_calls, self._calls_sent)
        self._calls_sent += len(token.tool_calls)
        released = {
            "content": token.text,
            "reasoning_content": token.reasoning,
            "tool_calls": [{"index": index} | _describe_call(call) for index, call in calls],
        }
        return {
            "delta": {name: value for name, value in released.items() if value},
            "logprobs": _describe_logprobs([token.logprob] if token.logprob else []),
        }


def _describe_call(call: ToolCall) -> Json:
    function = {"name": call.name, "arguments": arguments_of(call)}
    return {"id": call.id, "type": "function", "function": function}


def _describe_logprobs(logprobs: Sequence[Logprob]) -> Json | None:
    return {"content": list(map(describe_logprob, logprobs)), "refusal": None} if logprobs else None

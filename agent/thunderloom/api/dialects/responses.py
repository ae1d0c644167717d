"""A request to OpenAI's Responses API. Nothing is stored, so each carries its whole history."""

from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from thunderloom.api.dialects.content import Content, ToolOutput, text_of
from thunderloom.api.dialects.openai import (
    ANY_OBJECT,
    STRING_AS_TYPE,
    Arguments,
    Function,
    wants_thinking,
)
from thunderloom.api.dialects.request import ApiBaseModel, ApiRequest, tool_fields
from thunderloom.api.dialects.responses_encoder import ResponsesEncoder
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import JsonObject, Message, ToolCall

_NOT_STORED = "Thunderloom stores nothing. Set store to false, and send the whole conversation."
_ECHOED = ("temperature", "top_p", "max_output_tokens", "metadata")


class _Item(ApiBaseModel):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Content = ()
    summary: Content = ()
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: Arguments = Field(default_factory=dict)
    input: str = ""  # a custom tool has this instead of arguments
    output: ToolOutput = ()

    @field_validator("type")
    @classmethod
    def _is_not_stored(cls, kind: str) -> str:
        if kind == "item_reference":
            raise ValueError(_NOT_STORED)
        return kind

    def to_message(self) -> Message | None:
        match self.type:
            case "message":
                role = "system" if self.role == "developer" else self.role
                return Message(role=role, content=text_of(self.content))
            case "reasoning":
                return Message(role="assistant", reasoning=text_of(self.content or self.summary))
            case "function_call" | "custom_tool_call":
                call = ToolCall(
                    id=self.call_id,
                    name=_prefix(self.namespace) + self.name,
                    arguments={"input": self.input} if self.input else self.arguments,
                )
                return Message(role="assistant", tool_calls=(call,))
            case "function_call_output" | "custom_tool_call_output":
                return Message(role="tool", content=text_of(self.output), tool_call_id=self.call_id)
        return None  # a record of one of OpenAI's hosted tools


class _Tool(Function):
    type: str = "function"
    tools: tuple["_Tool", ...] = ()  # the tools in a namespace

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type == "function" and not self.name:
            raise ValueError("name is required")
        return self


class _ToolChoice(ApiBaseModel):
    type: Literal["auto", "none", "required", "function"] = "auto"
    name: str = ""


class _Format(ApiBaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonObject = Field(ANY_OBJECT, validation_alias="schema")


class _Text(ApiBaseModel):
    format: _Format = _Format()


class _Reasoning(ApiBaseModel):
    effort: str | None = None


def _as_items(given: object) -> object:
    return [{"content": given}] if isinstance(given, str) else given


class ResponsesRequest(ApiRequest):
    FIELD_NAMES: ClassVar = {
        "messages": ("input",),
        "max_tokens": ("max_output_tokens", "max_tokens"),
        "logprobs": ("top_logprobs",),
        "json_schema": ("text.format",),
        "must_call_tool": ("tool_choice",),
    }
    REFUSED_FIELDS: ClassVar = {
        "previous_response_id": _NOT_STORED,
        "conversation": _NOT_STORED,
        "prompt": _NOT_STORED,
        "background": _NOT_STORED,
        "num_sequences": "This API returns only one sequence.",
    }

    input: Annotated[tuple[_Item, ...], BeforeValidator(_as_items)]
    instructions: str | None = None
    tools: tuple[_Tool, ...] = ()
    tool_choice: Annotated[_ToolChoice, STRING_AS_TYPE] = _ToolChoice()
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    include: tuple[str, ...] = ()

    def encoder(self, model: str) -> ResponsesEncoder:
        choice, functions = self.tool_choice, list(self._functions())
        echo = {name: (self.model_extra or {}).get(name) for name in _ECHOED} | {
            "instructions": self.instructions,
            "tool_choice": choice.model_dump() if choice.type == "function" else choice.type,
            "tools": [tool.model_dump(exclude={"tools"}) for _, tool in functions],
        }
        namespaced = {
            _prefix(namespace) + tool.name: {"namespace": namespace, "name": tool.name}
            for namespace, tool in functions
            if namespace
        }
        return ResponsesEncoder(model, echo, namespaced)

    def _request_fields(self) -> Json:
        messages = _join_turns(filter(None, (item.to_message() for item in self.input)))
        if not messages:
            raise ApiError(400, "Input should have at least one message.", "input")
        if self.instructions:
            messages.insert(0, Message(role="system", content=self.instructions))
        choice, requested = self.tool_choice, self.text.format
        tools = [tool.to_tool(_prefix(namespace)) for namespace, tool in self._functions()]
        only = choice.name if choice.type == "function" else None
        return tool_fields(tools, choice.type, only) | {
            "messages": messages,
            "json_schema": None if requested.type == "text" else requested.json_schema,
            "thinking": wants_thinking(self.reasoning.effort),
        }

    def _sampling_fields(self) -> Json:
        included = "message.output_text.logprobs" in self.include
        return ({"logprobs": 0} if included else {}) | super()._sampling_fields()

    def _functions(self) -> Iterator[tuple[str, _Tool]]:
        """Each function tool, with its namespace or an empty string."""
        for tool in self.tools:
            if tool.type == "function":
                yield "", tool
            elif tool.type == "namespace":
                yield from ((tool.name, inner) for inner in tool.tools if inner.type == "function")


def _prefix(namespace: str) -> str:
    """Chat templates have no namespaces, so a namespace becomes a prefix of the tool's name."""
    return f"{namespace.rstrip('_')}__" if namespace else ""


def _join_turns(messages: Iterable[Message]) -> list[Message]:
    """Merge an assistant's reasoning, text and tool calls, which arrive as separate items."""
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role == "assistant":
            before = joined.pop()
            message = Message(
                role="assistant",
                content=before.content + message.content,
                reasoning=before.reasoning + message.reasoning,
                tool_calls=before.tool_calls + message.tool_calls,
            )
        joined.append(message)
    return joined

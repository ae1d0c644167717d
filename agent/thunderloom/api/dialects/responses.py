"""A request to OpenAI's Responses API. Nothing is stored, so each carries its whole history."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import BeforeValidator, Field

from thunderloom.api.dialects.content import ContentReader
from thunderloom.api.dialects.openai import (
    ANY_OBJECT,
    STRING_AS_TYPE,
    Effort,
    Verbosity,
    answer_instructions,
    reasoning_fields,
)
from thunderloom.api.dialects.request import ApiBaseModel, ApiRequest, Many
from thunderloom.api.dialects.responses_encoder import ResponsesEncoder
from thunderloom.api.dialects.responses_items import NOT_STORED, Item, join_turns
from thunderloom.api.dialects.responses_tools import (
    ResponsesTool,
    ToolChoice,
    ToolReference,
    offered_tools,
)
from thunderloom.api.dialects.tools import tool_fields
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import JsonObject, Message, Tool

_ECHOED = ("temperature", "top_p", "max_output_tokens", "metadata")


class _Format(ApiBaseModel):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: JsonObject = Field(ANY_OBJECT, validation_alias="schema")
    description: str = ""


class _Text(ApiBaseModel):
    format: _Format = _Format()
    verbosity: Verbosity = "medium"


class _Reasoning(ApiBaseModel):
    effort: Effort | None = None
    mode: Literal["standard"] = "standard"
    summary: str = ""
    context: str = "auto"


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
        **dict.fromkeys(("previous_response_id", "conversation", "prompt"), NOT_STORED),
        **dict.fromkeys(("background", "context_management"), NOT_STORED),
        "moderation": "Replies are not moderated.",
        "num_sequences": "This API returns only one sequence.",
    }

    input: Annotated[Many[Item], BeforeValidator(_as_items)]
    instructions: str | None = None
    tools: Many[ResponsesTool] = ()
    tool_choice: Annotated[ToolChoice, STRING_AS_TYPE] = ToolChoice()
    parallel_tool_calls: bool = True
    text: _Text = _Text()
    reasoning: _Reasoning = _Reasoning()
    include: Many[str] = ()

    def encoder(self, model: str) -> ResponsesEncoder:
        choice = self.tool_choice
        is_plain = choice.mode_and_names()[1] is None
        echo = {name: (self.model_extra or {}).get(name) for name in _ECHOED} | {
            "instructions": self.instructions,
            "tool_choice": choice.type if is_plain else choice.model_dump(exclude_unset=True),
            "tools": [tool.echo() for tool in self.tools],
            "parallel_tool_calls": self.parallel_tool_calls,
        }
        offered = self._tools(Translation(is_coding_agent=True))  # `to_request` has checked them
        return ResponsesEncoder(model, echo, {tool.name: source for tool, source in offered})

    def _request_fields(self, translation: Translation) -> Json:
        messages = join_turns(filter(None, self._messages(translation)))
        if not messages:
            raise ApiError(400, "Input should have at least one message.", "input")
        if self.reasoning.summary:
            translation.leave_out("reasoning.summary")
        if self.reasoning.context != "auto":
            refusal = ApiError(400, "The model's template decides that.", "reasoning.context")
            translation.refuse_unless_agent("reasoning.context", refusal)
        requested, choice = self.text.format, self.tool_choice
        system = [Message(role="system", content=self.instructions)] if self.instructions else []
        system += answer_instructions(self.text.verbosity, requested.description)
        tools = {tool.name: tool for tool, _ in self._tools(translation)}  # a later one replaces
        is_parallel = self.parallel_tool_calls and not choice.name
        return {
            "messages": system + messages,
            "json_schema": None if requested.type == "text" else requested.json_schema,
            **tool_fields(list(tools.values()), *choice.mode_and_names(), is_parallel),
            **reasoning_fields(self.reasoning.effort),
        }

    def _sampling_fields(self) -> Json:
        included = "message.output_text.logprobs" in self.include
        return ({"logprobs": 0} if included else {}) | super()._sampling_fields()

    def _messages(self, translation: Translation) -> Iterator[Message | None]:
        for index, item in enumerate(self.input):
            is_latest = (item.type, item.role, index + 1) == ("message", "user", len(self.input))
            yield item.to_message(ContentReader(translation, f"input.{index}", is_latest))

    def _tools(self, translation: Translation) -> Iterator[tuple[Tool, ToolReference]]:
        yield from offered_tools(self.tools, "tools", translation)
        for index, item in enumerate(self.input):
            if item.type in ("additional_tools", "tool_search_output"):
                yield from offered_tools(item.tools, f"input.{index}.tools", translation)

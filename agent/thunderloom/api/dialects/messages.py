"""A request to Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from thunderloom.api.dialects.content import Content, ContentPart, ToolOutput, as_parts, text_of
from thunderloom.api.dialects.messages_encoder import MessagesEncoder
from thunderloom.api.dialects.request import ApiBaseModel, ApiRequest, ToolName, tool_fields
from thunderloom.api.errors import Json
from thunderloom.domain.request import JsonObject, Message, Tool, ToolCall

# Claude Code starts its system prompt with this line. It varies, which would defeat the prefix
# cache.
_BILLING_LINE = "x-anthropic-billing-header:"


class _Block(ContentPart):
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: JsonObject = Field(default_factory=dict)
    tool_use_id: str = ""
    content: ToolOutput = ()
    is_error: bool = False

    @model_validator(mode="before")
    @classmethod
    def _without_server_results(cls, given: object) -> object:
        """Drop the results of Anthropic's server tools. Their shapes vary, and none is used."""
        if isinstance(given, dict) and str(given.get("type")).endswith("_tool_result"):
            return {"type": given["type"]}
        return given


class _Message(ApiBaseModel):
    role: Literal["user", "assistant", "system"]
    content: Annotated[tuple[_Block, ...], BeforeValidator(as_parts)]

    def to_messages(self) -> Iterator[Message]:
        """This API puts tool results in a user turn. They become messages before its text."""
        results, text = self._blocks("tool_result"), text_of(self.content)
        for result in results:
            output = ("Error: " if result.is_error else "") + text_of(result.content)
            yield Message(role="tool", content=output, tool_call_id=result.tool_use_id)
        if text or not results:
            yield Message(
                role=self.role,
                content=text,
                reasoning="".join(block.thinking for block in self._blocks("thinking")),
                tool_calls=tuple(
                    ToolCall(id=block.id, name=block.name, arguments=block.input)
                    for block in self._blocks("tool_use")
                ),
            )

    def _blocks(self, kind: str) -> list[_Block]:
        return [block for block in self.content if block.type == kind]


class _Tool(ApiBaseModel):
    type: str = "custom"  # any other type is a tool that Anthropic runs or defines
    name: ToolName = ""
    description: str = ""
    input_schema: JsonObject = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type == "custom" and not self.name:
            raise ValueError("name is required")
        return self


class _ToolChoice(ApiBaseModel):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""


class _Thinking(ApiBaseModel):
    type: str = "disabled"


class _Format(ApiBaseModel):
    type: Literal["json_schema"]
    json_schema: JsonObject = Field(validation_alias="schema")


class _OutputConfig(ApiBaseModel):
    format: _Format | None = None


class MessagesRequest(ApiRequest):
    FIELD_NAMES: ClassVar = {
        "stop": ("stop_sequences", "stop"),
        "json_schema": ("output_config",),
        "must_call_tool": ("tool_choice",),
    }
    REFUSED_FIELDS: ClassVar = {
        "num_sequences": "This API returns only one sequence.",
        "output_format": "This beta field is not supported. Use output_config.format.",
    }

    messages: Annotated[list[_Message], Field(min_length=1)]
    system: Content = ()
    tools: tuple[_Tool, ...] = ()
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking = _Thinking()
    output_config: _OutputConfig = _OutputConfig()

    def encoder(self, model: str) -> MessagesEncoder:
        return MessagesEncoder(model)

    def _request_fields(self) -> Json:
        system = text_of(part for part in self.system if not part.text.startswith(_BILLING_LINE))
        messages = [Message(role="system", content=system)] if system else []
        messages += [message for turn in self.messages for message in turn.to_messages()]
        tools = [
            Tool(name=tool.name, description=tool.description, parameters=tool.input_schema)
            for tool in self.tools
            if tool.type == "custom"
        ]
        choice, requested = self.tool_choice, self.output_config.format
        only = choice.name if choice.type == "tool" else None
        return tool_fields(tools, "required" if choice.type == "any" else choice.type, only) | {
            "messages": messages,
            "json_schema": requested.json_schema if requested else None,
            "thinking": self.thinking.type != "disabled",
        }

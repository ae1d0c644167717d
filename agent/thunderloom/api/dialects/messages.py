"""A request to Anthropic's Messages API."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from thunderloom.api.dialects.client_tools import ANTHROPIC_TOOLS
from thunderloom.api.dialects.content import Content, ContentReader
from thunderloom.api.dialects.messages_encoder import MessagesEncoder, signed_reasoning
from thunderloom.api.dialects.request import ApiBaseModel, ApiRequest, Many, ToolName
from thunderloom.api.dialects.tools import skip_hosted_tool, tool_fields
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import JsonObject, Message, ReasoningEffort, Tool, ToolCall

# Claude Code starts its system prompt with this. It varies, which would defeat the prefix cache.
_BILLING_HEADER = re.compile(r"x-anthropic-billing-header:(?:[ \t]*\w+=[^;\s]*;?)*\s*")
_NOT_STORED = "Thunderloom stores nothing. Send the whole conversation."


class _Message(ApiBaseModel):
    role: Literal["user", "assistant", "system"]
    content: Content

    def to_messages(self, reader: ContentReader) -> Iterator[Message]:
        """This API puts tool results in a user turn. They become messages before its text."""
        texts, reasoning, calls, has_results = [], "", [], False
        for index, block in enumerate(self.content):
            match block:
                case {"type": "tool_result"}:
                    has_results = True
                    yield _tool_result(block, replace(reader.at(index), is_latest=False))
                case {"type": "tool_use", "id": str(), "name": str(), "input": dict(arguments)}:
                    calls.append(ToolCall(id=block["id"], name=block["name"], arguments=arguments))
                case {"type": "thinking"}:
                    signed = signed_reasoning(str(block.get("signature")))
                    reasoning += str(block.get("thinking") or signed)
                case {"type": str(kind)} if kind.endswith(
                    ("_tool_result", "_tool_use", "_thinking")
                ):
                    reader.translation.leave_out("what a vendor's server did in an earlier turn")
                case _:
                    texts.append(reader.at(index).part(block))
        if texts or not has_results:
            content = "\n".join(texts)
            yield Message(role=self.role, content=content, reasoning=reasoning, tool_calls=calls)


def _tool_result(block: Json, reader: ContentReader) -> Message:
    output = "Error: " * bool(block.get("is_error")) + reader.at("content").nested(
        block.get("content")
    )
    return Message(role="tool", content=output, tool_call_id=str(block.get("tool_use_id")))


class _Tool(ApiBaseModel):
    type: str = "custom"  # any other type is a tool that Anthropic runs or defines
    name: ToolName = ""
    description: str = ""
    input_schema: JsonObject = Field(default_factory=dict)
    input_examples: Many[JsonObject] = ()
    strict: bool = False

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type == "custom" and not self.name:
            raise ValueError("name is required")
        return self

    def to_tool(self) -> Tool | None:
        if self.type != "custom":
            known = (tool for start, tool in ANTHROPIC_TOOLS.items() if self.type.startswith(start))
            tool = next(known, None)
            return tool and tool.model_copy(
                update={"name": self.name or tool.name, "strict": self.strict}
            )
        examples = (f"Example: {json.dumps(e, ensure_ascii=False)}" for e in self.input_examples)
        description = "\n".join([self.description, *examples])
        return Tool(
            name=self.name,
            description=description,
            parameters=self.input_schema,
            strict=self.strict,
        )


class _ToolChoice(ApiBaseModel):
    type: Literal["auto", "none", "any", "tool"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(ApiBaseModel):
    type: Literal["disabled", "enabled", "adaptive", "between_tools"] = "disabled"
    budget_tokens: int | None = None
    display: str = "summarized"


class _Format(ApiBaseModel):
    type: Literal["json_schema"]
    json_schema: JsonObject = Field(validation_alias="schema")


class _OutputConfig(ApiBaseModel):
    format: _Format | None = None
    effort: ReasoningEffort | None = None
    task_budget: Json | None = None


class MessagesRequest(ApiRequest):
    FIELD_NAMES: ClassVar = {
        "stop": ("stop_sequences", "stop"),
        "json_schema": ("output_config",),
        "must_call_tool": ("tool_choice",),
        "reasoning_budget": ("thinking.budget_tokens",),
    }
    REFUSED_FIELDS: ClassVar = {
        "num_sequences": "This API returns only one sequence.",
        "output_format": "This beta field is not supported. Use output_config.format.",
        "mcp_servers": "Thunderloom calls no servers. Give their tools as tools.",
        **dict.fromkeys(("container", "compaction", "thread", "resumption"), _NOT_STORED),
    }

    messages: Annotated[Many[_Message], Field(min_length=1)]
    system: Content = ()
    tools: Many[_Tool] = ()
    tool_choice: _ToolChoice = _ToolChoice()
    thinking: _Thinking = _Thinking()
    output_config: _OutputConfig = _OutputConfig()
    context_management: Json | None = None

    @property
    def _only_fills_cache(self) -> bool:
        return (self.model_extra or {}).get("max_tokens") == 0

    def encoder(self, model: str) -> MessagesEncoder:
        return MessagesEncoder(model, self.thinking.display == "omitted", self._only_fills_cache)

    def _request_fields(self, translation: Translation) -> Json:
        if self.context_management:
            translation.leave_out("context_management")
        if self.output_config.task_budget:
            field = "output_config.task_budget"
            translation.refuse_unless_agent(field, ApiError(400, "Use max_tokens.", field))
        messages = list(self._messages(translation))
        is_prefill = messages[-1].role == "assistant" and not messages[-1].tool_calls
        requested, thinks = self.output_config.format, self.thinking.type != "disabled"
        return self._tool_fields(translation) | {
            "messages": messages,
            "continue_final_message": is_prefill,
            "json_schema": requested.json_schema if requested else None,
            "thinking": thinks,
            "reasoning_effort": self.output_config.effort if thinks else None,
            "reasoning_budget": self.thinking.budget_tokens if thinks else None,
        }

    def _sampling_fields(self) -> Json:
        return super()._sampling_fields() | ({"max_tokens": 1} if self._only_fills_cache else {})

    def _messages(self, translation: Translation) -> Iterator[Message]:
        system = _BILLING_HEADER.sub("", ContentReader(translation, "system").text(self.system), 1)
        if system:
            yield Message(role="system", content=system)
        for index, turn in enumerate(self.messages):
            is_latest = turn.role == "user" and index == len(self.messages) - 1
            field = f"messages.{index}.content"
            yield from turn.to_messages(ContentReader(translation, field, is_latest))

    def _tool_fields(self, translation: Translation) -> Json:
        tools, choice = [], self.tool_choice
        for index, given in enumerate(self.tools):
            if tool := given.to_tool():
                tools.append(tool)
            else:
                skip_hosted_tool(given.type, f"tools.{index}", translation)
        mode = "required" if choice.type in ("any", "tool") else choice.type
        allowed = [choice.name] if choice.type == "tool" else None
        return tool_fields(tools, mode, allowed, not choice.disable_parallel_tool_use)

"""The input items of OpenAI's Responses API, as messages."""

import json
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from thunderloom.api.dialects.client_tools import OPENAI_ACTIONS
from thunderloom.api.dialects.content import Content, ContentReader
from thunderloom.api.dialects.openai import Arguments
from thunderloom.api.dialects.request import ApiBaseModel, Many
from thunderloom.api.dialects.responses_tools import ResponsesTool, prefixed
from thunderloom.api.dialects.tools import CUSTOM_INPUT
from thunderloom.api.errors import ApiError
from thunderloom.domain.request import JsonObject, Message, ToolCall

NOT_STORED = "Thunderloom stores nothing. Set store to false, and send the whole conversation."

_HOSTED = ("web_search_", "file_search_", "tool_search_", "image_generation_", "code_interpreter_")


class Item(ApiBaseModel):
    type: str = "message"
    role: Literal["system", "developer", "user", "assistant"] = "user"
    content: Content = ()
    summary: Content = ()
    author: str = ""
    id: str = ""
    call_id: str = ""
    namespace: str = ""
    name: str = ""
    arguments: Arguments = Field(default_factory=dict)
    input: str = ""
    action: JsonObject = Field(default_factory=dict)
    operation: JsonObject = Field(default_factory=dict)
    output: Any = ""
    status: str = ""
    tools: Many[ResponsesTool] = ()

    def to_message(self, reader: ContentReader) -> Message | None:
        tool, _, part = self.type.partition("_call")
        match self.type:
            case "message":
                role = "system" if self.role == "developer" else self.role
                return Message(role=role, content=reader.at("content").text(self.content))
            case "agent_message":
                text = reader.at("content").text(self.content)
                return Message(role="user", content=f"{self.author}: {text}")
            case "reasoning":
                text = reader.at("content").text(self.content or self.summary)
                return Message(role="assistant", reasoning=text)
            case "function_call":
                return self._call(self.name, self.arguments)
            case "custom_tool_call":
                return self._call(self.name, {CUSTOM_INPUT: self.input})
            case "function_call_output" | "custom_tool_call_output":
                return self._result(reader.at("output").nested(self.output))
            case "additional_tools":
                return None
            case _ if tool in OPENAI_ACTIONS and not part:
                field, fixed = OPENAI_ACTIONS[tool]
                given = getattr(self, field).items()
                return self._call(tool, {k: v for k, v in given if v != fixed.get(k)})
            case _ if tool in OPENAI_ACTIONS:
                output = self.output if isinstance(self.output, str) else json.dumps(self.output)
                return self._result("Error: " * (self.status == "failed") + (output or self.status))
            case _ if self.type.startswith((*_HOSTED, "mcp_")):
                reader.translation.leave_out("what a vendor's server did in an earlier turn")
                return None
        is_stored = self.type == "item_reference"
        reason = NOT_STORED if is_stored else f"An item of type {self.type[:40]!r} cannot be read."
        raise ApiError(400, reason, f"{reader.field}.type")

    def _call(self, name: str, arguments: JsonObject) -> Message:
        call = ToolCall(id=self.call_id, name=prefixed(self.namespace, name), arguments=arguments)
        return Message(role="assistant", tool_calls=(call,))

    def _result(self, text: str) -> Message:
        return Message(role="tool", content=text, tool_call_id=self.call_id or self.id)


def join_turns(messages: Iterable[Message]) -> list[Message]:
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

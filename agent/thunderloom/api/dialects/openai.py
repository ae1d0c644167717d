"""Types and helpers that OpenAI's APIs share."""

import json
from typing import Annotated

from pydantic import BeforeValidator
from pydantic_core import from_json

from thunderloom.api.dialects.request import ApiBaseModel, ToolName
from thunderloom.api.errors import Json
from thunderloom.domain.request import JsonObject, Logprob, Tool, ToolCall

ANY_OBJECT: Json = {"type": "object"}


def _parse_arguments(arguments: object) -> object:
    if not isinstance(arguments, str):
        return arguments
    return from_json(arguments.strip() or "{}", allow_inf_nan=False)


def _string_as_type(choice: object) -> object:
    return {"type": choice} if isinstance(choice, str) else choice


Arguments = Annotated[JsonObject, BeforeValidator(_parse_arguments)]
STRING_AS_TYPE = BeforeValidator(_string_as_type)


class Function(ApiBaseModel):
    name: ToolName = ""
    description: str = ""
    parameters: JsonObject = ANY_OBJECT | {"properties": {}}

    def to_tool(self, prefix: str = "") -> Tool:
        return Tool(
            name=prefix + self.name, description=self.description, parameters=self.parameters
        )


def wants_thinking(effort: str | None) -> bool | None:
    return None if effort is None else effort not in ("none", "minimal")


def arguments_of(call: ToolCall) -> str:
    return json.dumps(call.arguments, ensure_ascii=False)


def describe_logprob(chosen: Logprob) -> Json:
    def describe(item: Logprob) -> Json:
        return {"token": item.token, "logprob": item.logprob, "bytes": list(item.token.encode())}

    return describe(chosen) | {"top_logprobs": [describe(item) for item in chosen.top]}

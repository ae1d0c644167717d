"""Types and helpers that OpenAI's APIs share."""

from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BeforeValidator
from pydantic_core import from_json

from thunderloom.api.dialects.request import ApiBaseModel, ToolName
from thunderloom.api.dialects.tools import CUSTOM_INPUT
from thunderloom.api.errors import Json
from thunderloom.domain.request import JsonObject, Logprob, Message, ReasoningEffort, Tool

ANY_OBJECT: Json = {"type": "object"}
Effort = ReasoningEffort | Literal["none", "minimal"]
Verbosity = Literal["low", "medium", "high"]

_VERBOSITY = {"low": "Keep your answers brief.", "high": "Give full and detailed answers."}


def _parse_arguments(arguments: object) -> object:
    """An earlier call's arguments may be any string, since a model wrote them."""
    if not isinstance(arguments, str):
        return arguments
    with suppress(ValueError):
        if isinstance(parsed := from_json(arguments.strip() or "{}", allow_inf_nan=False), dict):
            return parsed
    return {CUSTOM_INPUT: arguments}


def _string_as_type(choice: object) -> object:
    return {"type": choice} if isinstance(choice, str) else choice


Arguments = Annotated[JsonObject, BeforeValidator(_parse_arguments)]
STRING_AS_TYPE = BeforeValidator(_string_as_type)


class Function(ApiBaseModel):
    name: ToolName = ""
    description: str = ""
    parameters: JsonObject = ANY_OBJECT | {"properties": {}}
    strict: bool = False

    def to_tool(self, prefix: str = "") -> Tool:
        fields = self.model_dump(include=set(Function.model_fields))
        return Tool(**fields | {"name": prefix + self.name})


def reasoning_fields(effort: Effort | None) -> Json:
    if effort is None:
        return {}
    is_on = effort not in ("none", "minimal")
    return {"thinking": is_on, "reasoning_effort": effort if is_on else None}


def answer_instructions(verbosity: Verbosity, format_description: str) -> list[Message]:
    """The settings that only words can carry to the model."""
    texts = _VERBOSITY.get(verbosity), format_description
    return [Message(role="system", content=text) for text in texts if text]


def describe_logprob(chosen: Logprob) -> Json:
    def describe(item: Logprob) -> Json:
        return {"token": item.token, "logprob": item.logprob, "bytes": list(item.bytes)}

    return describe(chosen) | {"top_logprobs": [describe(item) for item in chosen.top]}


def custom_input(arguments: str) -> str:
    """A free-text tool's input so far, from the JSON so far of the function that stands for it."""
    with suppress(ValueError):
        values = from_json(arguments, allow_partial="trailing-strings").values()
        return next((value for value in values if isinstance(value, str)), "")
    return ""

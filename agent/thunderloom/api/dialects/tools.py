"""A request's tools, as the functions that a model is offered."""

from collections.abc import Sequence
from typing import Any, Literal

from thunderloom.api.dialects.request import ApiBaseModel
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.domain.request import Tool

CUSTOM_INPUT = "input"

# What coding agents offer unasked, and only their vendor can run.
_ALWAYS_OFFERED = ("web_search", "web_fetch", "tool_search", "image_generation")


class CustomFormat(ApiBaseModel):
    """The form of a free-text tool's input."""

    type: Literal["text", "grammar"] = "text"
    syntax: Literal["lark", "regex"] = "lark"
    definition: str = ""


def object_schema(optional: Sequence[str] = (), **properties: Any) -> Json:
    required = [name for name in properties if name not in optional]
    closed = {"additionalProperties": False}
    return {"type": "object", "properties": properties, "required": required} | closed


def custom_tool(
    name: str, description: str, form: CustomFormat, field: str, translation: Translation
) -> Tool:
    """No open model has free-text tools, so the text becomes a function's only argument."""
    text: Json = {"type": "string"}
    if form.type == "grammar" and form.syntax == "regex":
        text["pattern"] = f"^({form.definition})$"
    elif form.type == "grammar":
        note = "enforcing a tool's Lark grammar"
        if name == "apply_patch":  # Codex's, which reports a bad patch to the model
            translation.leave_out(note)
        else:
            refusal = "A Lark grammar cannot be enforced. Use a regex, or a strict function."
            translation.refuse_unless_agent(note, ApiError(400, refusal, f"{field}.format"))
        text["description"] = f"Text that follows this Lark grammar:\n{form.definition}"
    schema = object_schema((), **{CUSTOM_INPUT: text})
    return Tool(name=name, description=description, parameters=schema, strict="pattern" in text)


def skip_hosted_tool(kind: str, field: str, translation: Translation) -> None:
    known = next((name for name in _ALWAYS_OFFERED if kind.startswith(name)), None)
    refusal = ApiError(400, f"Tools of type {kind[:60]!r} cannot run here.", f"{field}.type")
    if known:
        translation.leave_out(f"the hosted tool {known}")
    else:
        translation.refuse_unless_agent("a hosted tool", refusal)


def tool_fields(
    tools: Sequence[Tool], mode: str, allowed: Sequence[str] | None, is_parallel: bool
) -> Json:
    """A `Request`'s tool fields. `mode` is auto, none or required.

    The model sees even the tools that it may not call, so the prompt's cached prefix still serves.
    """
    names = [tool.name for tool in tools]
    if len(set(names)) < len(names):
        raise ApiError(400, "Each tool needs a name of its own.", "tools")
    if unknown := [name for name in allowed or () if name not in names]:
        raise ApiError(400, f"There is no tool named {unknown[0]!r} that can run.", "tool_choice")
    if mode == "required" and not (names if allowed is None else allowed):
        raise ApiError(400, "There is no tool that the model could call.", "tool_choice")
    if mode == "none" or (allowed is not None and not allowed):
        return {}
    return {
        "tools": tools,
        "allowed_tools": allowed,
        "must_call_tool": mode == "required",
        "parallel_tool_calls": is_parallel,
    }

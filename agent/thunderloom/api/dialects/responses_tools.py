"""The tools of a request to OpenAI's Responses API."""

from collections.abc import Iterator, Sequence
from typing import Literal, Self

from pydantic import AliasPath, ConfigDict, Field, model_validator

from thunderloom.api.dialects.client_tools import OPENAI_TOOLS
from thunderloom.api.dialects.openai import Function
from thunderloom.api.dialects.request import ApiBaseModel, Many
from thunderloom.api.dialects.tools import CustomFormat, custom_tool, skip_hosted_tool
from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import Json
from thunderloom.domain.request import Tool


class ResponsesTool(Function):
    model_config = ConfigDict(extra="allow")

    type: str = "function"
    format: CustomFormat = CustomFormat()
    tools: Many["ResponsesTool"] = ()  # in a namespace
    runs_in: str = Field("local", validation_alias=AliasPath("environment", "type"))

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.type in ("function", "custom", "namespace") and not self.name:
            raise ValueError("name is required")
        return self

    def echo(self) -> Json:
        """The tool as the response repeats it."""
        given = self.model_dump(exclude_unset=True, exclude={"runs_in", "tools"})
        inner = [tool.echo() for tool in self.tools]
        if self.type == "function":
            return self.model_dump(include={"type", *Function.model_fields}) | given
        return given | ({"description": self.description, "tools": inner} if inner else {})


class ToolReference(ApiBaseModel):
    type: str
    name: str = ""
    namespace: str = ""

    @property
    def offered_name(self) -> str:
        return prefixed(self.namespace, self.name or self.type)


class ToolChoice(ToolReference):
    type: str = "auto"
    mode: Literal["auto", "required"] = "auto"
    tools: Many[ToolReference] = ()

    def mode_and_names(self) -> tuple[str, list[str] | None]:
        if self.type in ("auto", "none", "required"):
            return self.type, None
        if self.type == "allowed_tools":
            return self.mode, [tool.offered_name for tool in self.tools]
        return "required", [self.offered_name]


def offered_tools(
    tools: Sequence[ResponsesTool], field: str, translation: Translation, namespace: str = ""
) -> Iterator[tuple[Tool, ToolReference]]:
    """Each function that the model is offered, and the client's tool that it stands for."""
    for index, tool in enumerate(tools):
        at, name = f"{field}.{index}", prefixed(namespace, tool.name)
        reference = ToolReference(type=tool.type, name=tool.name, namespace=namespace)
        if tool.type == "function":
            yield tool.to_tool(prefixed(namespace, "")), reference
        elif tool.type == "custom":
            yield custom_tool(name, tool.description, tool.format, at, translation), reference
        elif tool.type == "namespace":
            yield from offered_tools(tool.tools, f"{at}.tools", translation, tool.name)
        elif tool.type in OPENAI_TOOLS and tool.runs_in == "local":
            yield OPENAI_TOOLS[tool.type], reference
        else:
            skip_hosted_tool(tool.type, at, translation)


def prefixed(namespace: str, name: str) -> str:
    """Chat templates have no namespaces, so a namespace becomes a prefix of the tool's name."""
    return f"{namespace.rstrip('_')}__{name}" if namespace else name

"""A message's content, which every dialect gives as a string or as a list of parts."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator, field_validator

from thunderloom.api.dialects.request import ApiBaseModel

_TEXT = frozenset({"text", "input_text", "output_text", "reasoning_text", "summary_text"})
_MEDIA = frozenset({"image", "audio", "video", "file", "document"})


class ContentPart(ApiBaseModel):
    """Only text parts are read. Most other types record a vendor's own tools, and are ignored."""

    type: str
    text: str = ""

    @field_validator("type")
    @classmethod
    def _is_not_media(cls, kind: str) -> str:
        if _media_type(kind):
            raise ValueError(f"Thunderloom's models read only text, so {kind} cannot be used")
        return kind


def _media_type(kind: object) -> str | None:
    name = str(kind).removeprefix("input_").removesuffix("_url")
    return name if name in _MEDIA else None


def as_parts(content: object) -> list[object]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise ValueError("Input should be a string or a list of parts")
    return content


def as_tool_output(content: object) -> list[object]:
    """Replace media in a tool's result with a note.

    A coding agent resends its history with each turn, so refusing one image would end its session.
    """
    parts = []
    for part in as_parts(content):
        media_type = _media_type(part.get("type")) if isinstance(part, dict) else None
        note = {"type": "text", "text": f"[{media_type} left out: this model reads only text]"}
        parts.append(note if media_type else part)
    return parts


Content = Annotated[tuple[ContentPart, ...], BeforeValidator(as_parts)]
ToolOutput = Annotated[tuple[ContentPart, ...], BeforeValidator(as_tool_output)]


def text_of(parts: Iterable[ContentPart]) -> str:
    return "\n".join(part.text for part in parts if part.type in _TEXT)

"""A message's content, which every dialect gives as a string or as a list of parts."""

import base64
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BeforeValidator, FailFast

from thunderloom.api.dialects.translation import Translation
from thunderloom.api.errors import ApiError, Json
from thunderloom.attachments.documents import as_prompt_text, document_text
from thunderloom.attachments.pictures import compact_picture
from thunderloom.domain.picture import MAX_PICTURES, Picture
from thunderloom.domain.problem import ThunderloomError

_TEXT = frozenset({"text", "input_text", "output_text", "reasoning_text", "summary_text"})
_MEDIA = frozenset({"image", "audio", "video", "file", "document"})


def as_parts(content: object) -> list[object]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list):
        raise ValueError("Input should be a string or a list of parts")
    return content


Content = Annotated[tuple[Json, ...], FailFast(), BeforeValidator(as_parts)]


@dataclass(frozen=True)
class ContentReader:
    translation: Translation
    field: str
    # Media that cannot be used are refused only in the user's latest message. Elsewhere they
    # become a note, or they would block the conversation for good.
    is_latest: bool = False

    def at(self, *path: object) -> "ContentReader":
        return replace(self, field=".".join(map(str, (self.field, *path))))

    def text(self, parts: Iterable[Json]) -> str:
        return "\n".join(self.at(index).part(part) for index, part in enumerate(parts))

    def nested(self, content: object) -> str:
        try:
            parts = as_parts(content or "")
        except ValueError as error:
            raise ApiError(400, str(error), self.field) from error
        return self.text(part if isinstance(part, dict) else {} for part in parts)

    def part(self, part: Json) -> str:
        match part:
            case {"citations": {"enabled": True}}:
                raise ApiError(400, "Citations are not supported.", f"{self.field}.citations")
            case {"type": str(kind), "text": str(text)} if kind in _TEXT:
                return text
            case {"type": "refusal", "refusal": str(text)}:
                return text
            case {"type": "tool_reference", "tool_name": str(name)}:
                return f"The tool {name} is available."
            case {"type": "search_result", "content": content}:
                title = f"{part.get('title', '')} ({part.get('source', '')})"
                return as_prompt_text(title, self.at("content").nested(content))
            case {"type": "document", "source": {"type": "text", "data": str(text)}}:
                return _titled(part, text)
            case {"type": "document", "source": {"type": "content", "content": content}}:
                return _titled(part, self.at("source", "content").nested(content))
            case {"type": "document", "source": {"type": "base64", "data": str(data)}}:
                return self._document(part, data)
            case {"type": "file", "file": {"file_data": str(data)} as file}:
                return self._document(file, data)
            case {"type": "input_file", "file_data": str(data)}:
                return self._document(part, data)
            case {"type": "image_url" | "input_image" | "image"} if self.translation.sees_pictures:
                return self._picture(part)
        kind = str(part.get("type"))
        media = kind.removeprefix("input_").removesuffix("_url")
        if media in ("file", "document"):
            return self._unusable(media, "Send the file's data. Addresses and ids are not opened.")
        if media in _MEDIA:
            reads = "text and pictures" if self.translation.sees_pictures else "text"
            return self._unusable(
                media, f"This model reads only {reads}, so {kind} cannot be used."
            )
        if kind in _TEXT:
            raise ApiError(400, "Input should be a valid string", f"{self.field}.text")
        raise ApiError(400, f"A part of type {kind[:40]!r} cannot be read.", f"{self.field}.type")

    def _document(self, part: Json, encoded: str) -> str:
        try:
            data = base64.b64decode(encoded.rpartition(",")[2])  # it may be a data URL
            return _titled(part, document_text(_title(part), data))
        except ValueError:
            return self._unusable("document", "Its data is not valid base64.")
        except ThunderloomError as error:
            return self._unusable("document", str(error))

    def _picture(self, part: Json) -> str:
        match part:
            case {"source": {"type": "base64", "data": str(data)}}:
                pass
            case {"image_url": {"url": str(data)} | str(data)} if data[:5].lower() == "data:":
                pass
            case _:
                reason = "Send the image's data in base64. Addresses, paths and ids are not opened."
                return self._unusable("image", reason)
        pictures = self.translation.pictures
        if len(pictures) >= MAX_PICTURES and not self.translation.is_coding_agent:
            raise ApiError(400, f"A request takes at most {MAX_PICTURES} pictures.", self.field)
        try:
            return pictures.mark(compact_picture("The image", Picture.model_validate(data).data))
        except ValueError:
            return self._unusable("image", "Its data is not valid base64.")
        except ThunderloomError as error:
            return self._unusable("image", str(error))

    def _unusable(self, media: str, reason: str) -> str:
        if self.is_latest:
            self.translation.refuse_unless_agent(media, ApiError(400, reason, f"{self.field}.type"))
        self.translation.leave_out(media)
        return f"[{media} left out: this model cannot read it]"


def _title(part: Json) -> str:
    return str(part.get("title") or part.get("filename") or "The document")


def _titled(part: Json, text: str) -> str:
    return as_prompt_text(
        _title(part), "\n\n".join(filter(None, (str(part.get("context") or ""), text)))
    )

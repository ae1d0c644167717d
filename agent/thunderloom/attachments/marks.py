"""Marks that stand for pictures in a text, so that code for text alone keeps their places."""

import re
import secrets

from thunderloom.domain.picture import Picture
from thunderloom.domain.request import Message


class PictureMarks:
    """The marks are random, so no text that a client sends can have one."""

    def __init__(self) -> None:
        self._name = f"\ufdd1{secrets.token_hex(8)}"
        self._pattern = re.compile(f"{self._name}([0-9]+)\ufdd1")
        self._pictures: list[bytes] = []

    def __len__(self) -> int:
        return len(self._pictures)

    def mark(self, data: bytes) -> str:
        self._pictures.append(data)
        return f"{self._name}{len(self._pictures) - 1}\ufdd1"

    def split(self, text: str) -> list[str | bytes]:
        pieces = enumerate(self._pattern.split(text))
        return [self._pictures[int(piece)] if at % 2 else piece for at, piece in pieces if piece]

    def marked(self, message: Message) -> Message:
        content, done = "", 0
        for picture in sorted(message.images, key=lambda each: each.offset):
            content += message.content[done : picture.offset] + self.mark(picture.data)
            done = picture.offset
        return message.model_copy(
            update={"content": content + message.content[done:], "images": ()}
        )

    def unmarked(self, message: Message) -> Message:
        """Parts of a message were joined with line breaks, which do not belong beside a picture."""
        pieces = self.split(re.sub(f"\n?({self._name}[0-9]+\ufdd1)\n?", r"\1", message.content))
        content, pictures = "", []
        for piece in pieces:
            if isinstance(piece, bytes):
                pictures.append(Picture(data=piece, offset=len(content)))
            else:
                content += piece
        return message.model_copy(update={"content": content, "images": tuple(pictures)})

"""Puts a request's pictures into its prompt: as marks, then as the model's text, then as tokens."""

from collections.abc import Callable, Sequence
from typing import Any

from thunderloom.attachments.marks import PictureMarks
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Message
from thunderloom.engine.formats.encoders import Dicts
from thunderloom.engine.vision.spans import PictureSpan
from thunderloom.engine.vision.tower import VisionTower


class PromptPictures:
    """The pictures of one request. As marks in the text, they survive fitting to a template."""

    def __init__(self, tower: VisionTower | Problem) -> None:
        if isinstance(tower, Problem):
            raise ThunderloomError(tower)
        self._tower = tower
        self._family = tower.family
        self._marks = PictureMarks()
        self._rendered: list[bytes] = []  # in the order of the prompt

    def marked(self, messages: Sequence[Message]) -> list[Message]:
        return [self._marks.marked(message) for message in messages]

    def render(self, dicts: Dicts, render: Callable[[Dicts], str]) -> str:
        """As parts, which is how templates expect pictures, or as text if this one drops those."""
        marker, texts = self._family.marker, [d["content"] for d in dicts]
        pieces = (self._marks.split(text) for text in texts if isinstance(text, str))
        self._rendered = [piece for each in pieces for piece in each if isinstance(piece, bytes)]
        for roles in (("user", "tool"), ("user",), ()):
            try:
                text = render([self._with_pictures(each, each["role"] in roles) for each in dicts])
            except Exception:
                if not roles:
                    raise
            else:
                if text.count(marker) == len(self._rendered) and "'type': 'image'" not in text:
                    break
        return text

    def expanded(self, text: str) -> str:
        first, *rest = text.split(self._family.marker)
        self._require_all(len(rest), len(self._rendered))
        layouts = (self._tower.lay_out(data)[1] for data in self._rendered)
        return first + "".join(each.text + after for each, after in zip(layouts, rest, strict=True))

    def placed(
        self, tokens: list[int], soft_token: int
    ) -> tuple[list[int], tuple[PictureSpan, ...]]:
        """Repeat each tile's one soft token as often as the tile needs."""
        tiles = [
            (data, digest, index, count, layout.shape)
            for data, (digest, layout) in ((d, self._tower.lay_out(d)) for d in self._rendered)
            for index, count in enumerate(layout.tile_tokens)
        ]
        self._require_all(tokens.count(soft_token), len(tiles))
        fed = soft_token if self._family.fed_token is None else self._family.fed_token
        placed: list[int] = []
        spans: list[PictureSpan] = []
        for token in tokens:
            if token == soft_token:
                data, digest, index, count, shape = tiles[len(spans)]
                start, is_two_way = len(placed), self._tower.is_two_way
                spans.append(
                    PictureSpan(start, start + count, digest, data, index, is_two_way, shape)
                )
                placed += [fed] * count
            else:
                placed.append(token)
        return placed, tuple(spans)

    @property
    def soft_token(self) -> str:
        return self._family.soft_token

    def _with_pictures(self, message: dict[str, Any], as_parts: bool) -> dict[str, Any]:
        content = message["content"]
        pieces = self._marks.split(content) if isinstance(content, str) else []
        if all(isinstance(piece, str) for piece in pieces):
            return message
        if as_parts:
            parts = [
                {"type": "text", "text": p} if isinstance(p, str) else {"type": "image"}
                for p in pieces
            ]
            return message | {"content": parts}
        texts = (piece if isinstance(piece, str) else self._family.marker for piece in pieces)
        return message | {"content": "".join(texts)}

    def _require_all(self, found: int, expected: int) -> None:
        if found != expected:
            cause = f"The model's chat template made room for {found} of {expected} pictures."
            raise ThunderloomError.in_field("messages", cause, "Put them in a user's message.")

"""Splits a model's streaming Markdown into prose and code segments.

The text is untrusted: HTML stays text, images are not shown, and only web links are kept.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markdown_it import MarkdownIt
from markdown_it.token import Token

from thunderloom_app.state.chat.markdown_cuts import CODE_TOKEN_TYPES, BlockContext, cut, full_piece
from thunderloom_app.state.chat.maths import maths_plugin


@dataclass(frozen=True)
class Prose:
    html: str


@dataclass(frozen=True)
class Code:
    lines: str  # includes the final newline, once that has arrived
    language: str

    @property
    def text(self) -> str:
        return self.lines.removesuffix("\n")


MarkdownSegment = Prose | Code


def is_web_link(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


class _Parser(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return is_web_link(url)


_PARSER = _Parser("js-default", {"html": False, "breaks": True}).disable(["image", "reference"])
_PARSER.use(maths_plugin)


class MarkdownStream:
    """Parses a growing text incrementally: only its last piece is parsed again."""

    def __init__(self) -> None:
        self._final_text = ""
        self._final_segments: list[MarkdownSegment] = []
        self._context = BlockContext()

    def segments(self, text: str) -> list[MarkdownSegment]:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if not text.startswith(self._final_text):
            self._final_text, self._final_segments, self._context = "", [], BlockContext()
        start = len(self._final_text)
        while piece := full_piece(text, start):
            length, context = cut(self._context, piece, _PARSER.parse(f"{self._context}{piece}"))
            self._final_segments, self._context = self._segments_with(piece[:length]), context
            start += length
        self._final_text = text[:start]
        return self._segments_with(text[start:])

    def _segments_with(self, piece: str) -> list[MarkdownSegment]:
        context, final = self._context, self._final_segments
        fresh = list(_segments(_PARSER.parse(f"{context}{piece}"), context.items.count("\n")))
        match final[-1:], fresh[:1]:
            case [Code() as before], [Code() as after] if context.in_code:
                return [
                    *final[:-1],
                    Code(before.lines + after.lines, before.language),
                    *fresh[1:],
                ]
        return [*final, *fresh]


def _segments(tokens: Sequence[Token], hidden_lines: int) -> Iterator[MarkdownSegment]:
    """Code inside a list or a quote is lifted out, and the list carries on after it."""
    prose: list[Token] = []
    enclosing: list[Token] = []
    interrupted = 0  # how many of the enclosing tags were closed early, to lift code out
    for token in tokens:
        if token.type in CODE_TOKEN_TYPES:
            yield from _prose(prose)
            yield Code(token.content, token.info.strip().partition(" ")[0])
        if token.type in CODE_TOKEN_TYPES or (
            token.type == "hr" and token.map and token.map[0] < hidden_lines
        ):
            prose, interrupted = [], len(enclosing)
            continue
        if token.type == "list_item_open" and interrupted == len(enclosing):
            interrupted -= 1
            prose.append(enclosing[-1].copy(attrs={"start": token.info or 1}))
        if token.nesting > 0:
            enclosing.append(token)
        elif token.nesting < 0:
            enclosing.pop()
            if interrupted > len(enclosing):
                interrupted -= 1
                continue
        prose.append(token)
    yield from _prose(prose)


def _prose(tokens: Sequence[Token]) -> Iterator[Prose]:
    for token in tokens:  # in Qt, a cell's own style replaces the style sheet's borders
        if token.type in ("th_open", "td_open") and (style := token.attrs.pop("style", None)):
            token.attrs["align"] = str(style).removeprefix("text-align:")
    if any(token.nesting == 0 for token in tokens):
        yield Prose(_PARSER.renderer.render(tokens, _PARSER.options, {}))

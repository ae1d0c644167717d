"""A scanner for text that is still being generated.

A parser is a generator that yields whenever it needs more text. So it is written as plain recursive
descent, and its result does not depend on where the tokens break.
"""

import re
from collections.abc import Callable, Generator
from functools import lru_cache
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Parsing: TypeAlias = Generator[None, None, T]
Sink = Callable[[str], object]

_SPACE = re.compile(r"\s*")
_MAX_NAME_LENGTH = 1024


class ParseError(Exception):
    """The text does not follow the format."""


class Scanner:
    def __init__(self) -> None:
        self.is_closed = False
        self.previous = ""  # the last character that was consumed
        self._unread = ""
        self._since_marks: list[list[str]] = []

    def feed(self, text: str) -> None:
        self._unread += text

    def mark(self) -> None:
        """Remember this position, until the matching `rewind` or `commit`."""
        self._since_marks.append([])

    def rewind(self) -> None:
        self._unread = "".join(self._since_marks.pop()) + self._unread

    def commit(self) -> None:
        consumed = self._since_marks.pop()
        if self._since_marks:
            self._since_marks[-1] += consumed

    def at_end(self) -> Parsing[bool]:
        while not (self._unread or self.is_closed):
            yield
        return not self._unread

    def peek(self, *literals: str) -> Parsing[str | None]:
        """The first of the literals that comes next, if any."""
        for literal in literals:
            while literal != self._unread and literal.startswith(self._unread):
                if self.is_closed:
                    break
                yield
            if self._unread.startswith(literal):
                return literal
        return None

    def accept(self, *literals: str) -> Parsing[str | None]:
        found = yield from self.peek(*literals)
        self._consume(len(found or ""))
        return found

    def expect(self, *literals: str) -> Parsing[str]:
        """Consume white space and then one of the literals."""
        yield from self.skip_space()
        found = yield from self.accept(*literals)
        if found is None:
            raise self.error(literals[0])
        return found

    def take(self, count: int) -> Parsing[str]:
        while len(self._unread) < count:
            if self.is_closed:
                raise self.error("more text")
            yield
        return self._consume(count)

    def take_run(self, characters: re.Pattern[str]) -> Parsing[str]:
        """Consume the longest run. The pattern is a repeated character class."""
        run = ""
        while True:
            found = characters.match(self._unread)
            run += self._consume(found.end() if found else 0)
            if self._unread or self.is_closed:
                return run
            yield

    def skip_space(self) -> Parsing[str]:
        return (yield from self.take_run(_SPACE))

    def peek_past_space(self, *literals: str) -> Parsing[str | None]:
        self.mark()
        yield from self.skip_space()
        found = yield from self.peek(*literals)
        self.rewind()
        return found

    def stream_until(self, markers: tuple[str, ...], sink: Sink) -> Parsing[str | None]:
        """Pass on the text before the next marker, and return that marker, still unconsumed."""
        pattern = _marker_pattern(markers)
        while True:
            found = pattern.search(self._unread)
            while found and not found["whole"] and self.is_closed:
                found = pattern.search(self._unread, found.start() + 1)
            if text := self._consume(found.start() if found else len(self._unread)):
                sink(text)
            if found and found["whole"]:
                return found["whole"]
            if self.is_closed:
                return None
            yield

    def take_until(self, *markers: str) -> Parsing[str]:
        """Consume a name or another short text, and stop before the marker that ends it."""
        text = ""

        def collect(piece: str) -> None:
            nonlocal text
            text += piece
            if len(text) > _MAX_NAME_LENGTH:
                raise ParseError(f"expected {markers[0]!r} after {text[:20]!r}")

        if (yield from self.stream_until(markers, collect)) is None:
            raise self.error(markers[0])
        return text

    def error(self, expected: str) -> ParseError:
        found = repr(self._unread[:20]) if self._unread else "the end of the reply"
        return ParseError(f"expected {expected!r}, and found {found}")

    def _consume(self, count: int) -> str:
        text, self._unread = self._unread[:count], self._unread[count:]
        self.previous = text[-1:] or self.previous
        if self._since_marks:
            self._since_marks[-1].append(text)
        return text


@lru_cache(maxsize=256)
def _marker_pattern(markers: tuple[str, ...]) -> re.Pattern[str]:
    """Matches a marker, or the start of one at the end of the text."""
    starts = {marker[:length] for marker in markers for length in range(1, len(marker))}
    whole, partial = ("|".join(map(re.escape, texts)) or "(?!)" for texts in (markers, starts))
    return re.compile(rf"(?P<whole>{whole})|(?:{partial})\Z")

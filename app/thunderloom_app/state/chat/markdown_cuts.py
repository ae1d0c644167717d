"""Where to cut a long Markdown text, so that each piece can be parsed and laid out alone.

A cut depends only on the piece before it, so it falls in the same place however the text streams.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markdown_it.token import Token

MAX_PIECE_CHARACTERS = 2000
MAX_PIECE_LINES = 24
CODE_TOKEN_TYPES = ("fence", "code_block")

_LINES = re.compile(rf"(?:.*\n){{1,{MAX_PIECE_LINES}}}")
_MARKERS = re.compile(r"(?:[ \t>]|[-+*][ \t]|\d{1,9}[.)][ \t])*")  # of quotes and list items
# Break points, best first: after a sentence, or before a word. Neither starts a list or heading.
_BREAK_POINTS = (
    re.compile(r"(?<=[.!?] )(?=[^\W\d_])|(?<=[。！？])"),
    re.compile(r"(?<= )(?=[^\W\d_])"),
)


@dataclass(frozen=True)
class BlockContext:
    """Markdown that is parsed before a piece, to reopen the blocks that the piece starts inside."""

    items: str = ""  # a hidden line for each open list item, holding only a horizontal rule
    opening: str = ""  # a code fence, or a table's header
    in_code: bool = False

    def __str__(self) -> str:
        return self.items + self.opening


def full_piece(text: str, start: int) -> str | None:
    """The longest piece allowed from `start`, or None while the remaining text is shorter."""
    room = text[start : start + MAX_PIECE_CHARACTERS]
    lines = match[0] if (match := _LINES.match(room)) else ""
    if lines.count("\n") < MAX_PIECE_LINES and len(room) < MAX_PIECE_CHARACTERS:
        return None
    return lines or room


def cut(context: BlockContext, piece: str, tokens: Sequence[Token]) -> tuple[int, BlockContext]:
    """The length to keep of a full piece, and the next piece's context.

    `tokens` is the parse of `context` followed by `piece`.
    """
    lines, first = f"{context}{piece}".split("\n"), str(context).count("\n")
    blocks = list(_blocks(tokens))
    if later := [block for block in blocks if _line(block[-1]) > first]:
        *outer, block = min(later, key=lambda block: (len(block), -_line(block[-1])))
        at = _line(block)
        tables = (_line(token) for token in outer if token.type == "table_open")
        head = "".join(f"{lines[line]}\n{lines[line + 1]}\n" for line in tables)
        length = sum(len(line) + 1 for line in lines[:at]) - len(str(context))
        return length, BlockContext(_items(outer, lines), head)
    if not blocks:
        return len(piece), BlockContext()
    *outer, block = blocks[-1]
    is_mid_line = not piece.endswith("\n")
    if (
        block.type in CODE_TOKEN_TYPES
        and block.map
        and block.map[1] == len(lines) - 1 + is_mid_line
    ):
        opening = lines[_line(block)]
        indent = re.sub(r"[^>\s]", " ", _markers(opening)) * is_mid_line
        if block.type == "code_block":
            return len(piece), BlockContext(_items(outer, lines), indent, in_code=True)
        if len(block.content.splitlines()) == block.map[1] - block.map[0] - 1:  # not yet closed
            return len(piece), BlockContext(
                _items(outer, lines), f"{opening}\n{indent}", in_code=True
            )
    return (
        (_break_point(piece), BlockContext())
        if is_mid_line
        else (len(piece), BlockContext(_items(outer, lines)))
    )


def _blocks(tokens: Sequence[Token]) -> Iterator[tuple[Token, ...]]:
    """For each block that begins a line: the blocks that enclose it, and then the block."""
    enclosing: list[Token] = []
    for token in tokens:
        if token.map and token.type not in ("inline", "thead_open", "tbody_open"):
            yield *enclosing, token
        if token.nesting > 0:
            enclosing.append(token)
        elif token.nesting < 0:
            enclosing.pop()


def _line(token: Token) -> int:
    return token.map[0] if token.map else 0


def _markers(line: str) -> str:
    return match[0] if (match := _MARKERS.match(line)) else ""


def _items(enclosing: Sequence[Token], lines: Sequence[str]) -> str:
    starts = dict.fromkeys(_line(token) for token in enclosing if token.type == "list_item_open")
    return "".join(f"{_markers(lines[start])}___\n" for start in starts)


def _break_point(line: str) -> int:
    """The last break point in the line's second half that is outside bold text, code and links."""
    for pattern in _BREAK_POINTS:
        for match in reversed(list(pattern.finditer(line, len(line) // 2))):
            before = line[: match.start()]
            is_open = before.count("**") % 2 or before.count("`") % 2
            if not is_open and before.count("[") == before.count("]"):
                return match.start()
    return line.rfind(" ", len(line) // 2) + 1 or len(line)

"""Incremental syntax highlighting for code that is still streaming."""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.styles import get_style_by_name
from pygments.token import Token, _TokenType, is_token_subtype
from pygments.util import ClassNotFound
from PySide6.QtGui import QColor, QTextCharFormat, QTextCursor, QTextLayout
from PySide6.QtWidgets import QTextEdit

from thunderloom_app.state.throttle import Throttle
from thunderloom_app.views.theme.colours import colours

_RELEXED_LINES = 20
_MAX_RELEXED_CHARS = 1800
_LINES_PER_STEP = 32
_STEP_MS = 10
_THEMES = "xcode", "github-dark"

_Span = tuple[int, int, _TokenType]  # column, length, token type

_loader = ThreadPoolExecutor(1, "lexers")  # loading a lexer takes several frames


class Highlighter:
    """Re-lexes only from a recent line that starts outside any string or comment.

    If there is no such line, as in a very long comment, it lexes only the end of the text.
    """

    def __init__(self, view: QTextEdit) -> None:
        self._document = view.document()
        self._next_step = Throttle(view, _STEP_MS, self.catch_up)
        self.reset("")

    @property
    def is_behind(self) -> bool:
        return self._next_step.isActive()

    def reset(self, language: str) -> None:
        self._lexer = _lexer(language)
        self._first_line = 0
        self._spans: list[list[_Span]] = []  # one list for each line

    def restyle(self) -> None:
        for number in range(len(self._spans)):
            self._colour(number)

    def catch_up(self) -> None:
        if not self._lexer.done():
            self._next_step.request()
        elif lexer := self._lexer.result():
            self._step(lexer)

    def _step(self, lexer: Lexer) -> None:
        first, document = self._first_line, self._document
        last = document.findBlockByNumber(len(self._spans) + _LINES_PER_STEP)
        if last.isValid():
            self._next_step.request()
        else:
            last = document.lastBlock()
        cursor = QTextCursor(document.findBlockByNumber(first))
        cursor.setPosition(last.position() + last.length() - 1, QTextCursor.MoveMode.KeepAnchor)
        lines, restarts = _lex(lexer, cursor.selectedText().replace("\u2029", "\n"))
        before, self._spans[first:] = self._spans[first:], lines
        for index, spans in enumerate(lines):
            # Appending text clears the formats of what was the last line.
            if index >= len(before) - 1 or spans != before[index]:
                self._colour(first + index)
        settled = (line for line in restarts if line < len(lines) - _RELEXED_LINES)
        oldest = document.findBlock(max(0, cursor.position() - _MAX_RELEXED_CHARS))
        self._first_line = max(first + max(settled, default=0), oldest.blockNumber())

    def _colour(self, number: int) -> None:
        block, is_dark = self._document.findBlockByNumber(number), colours().is_dark
        ranges = [
            _range(column, length, style)
            for column, length, kind in self._spans[number]
            if (style := _format(kind, is_dark))
        ]
        block.layout().setFormats(ranges)
        self._document.markContentsDirty(block.position(), block.length())


def _lex(lexer: Lexer, text: str) -> tuple[list[list[_Span]], list[int]]:
    """Return each line's spans, and the lines that start outside any string or comment."""
    lines: list[list[_Span]] = [[]]
    restarts, column = [], 0
    for _, kind, token in lexer.get_tokens_unprocessed(text + "\n"):
        for index, piece in enumerate(token.split("\n")):
            if index:
                restarts += [len(lines)] * is_token_subtype(kind, Token.Text)
                lines.append([])
                column = 0
            length = len(piece.encode("utf-16-le", "surrogatepass")) // 2  # Qt counts UTF-16
            if piece.strip():
                lines[-1].append((column, length, kind))
            column += length
    return lines[: text.count("\n") + 1], restarts


def _range(start: int, length: int, style: QTextCharFormat) -> QTextLayout.FormatRange:
    span = QTextLayout.FormatRange()
    span.start, span.length, span.format = start, length, style
    return span


@lru_cache(maxsize=32)
def _lexer(language: str) -> Future[Lexer | None]:
    return _loader.submit(_load, language)


def _load(language: str) -> Lexer | None:
    for theme in _THEMES:
        get_style_by_name(theme)
    try:
        return get_lexer_by_name(language) if language else None
    except ClassNotFound:
        return None


@lru_cache(maxsize=512)
def _format(kind: _TokenType, is_dark: bool) -> QTextCharFormat | None:
    theme = get_style_by_name(_THEMES[is_dark])
    while not theme.styles_token(kind) and kind.parent:
        kind = kind.parent
    colour = theme.style_for_token(kind)["color"]
    if not colour or kind is Token.Error:
        return None
    style = QTextCharFormat()
    style.setForeground(QColor(f"#{colour}"))
    return style

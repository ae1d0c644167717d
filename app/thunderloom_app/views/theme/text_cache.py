"""A cache of shaped text, since shaping a line costs several times more than drawing it."""

from functools import lru_cache

from PySide6.QtCore import Qt
from PySide6.QtGui import QFontMetricsF, QStaticText

from thunderloom_app.views.theme.fonts import FontStyle, font

_CACHED_LINES = 1024  # for each font style


class TextCache:
    def __init__(self, style: FontStyle) -> None:
        self.font = font(style)
        self._metrics = QFontMetricsF(self.font)
        self.height = self._metrics.height()
        self.width = lru_cache(_CACHED_LINES)(self._measure)
        self._shaped = lru_cache(_CACHED_LINES)(self._shape)
        self._elided = lru_cache(_CACHED_LINES)(self._elide)

    def line(self, text: str, room_px: float) -> tuple[QStaticText, float]:
        """Return `text`, elided to fit `room_px`, and its width."""
        shown = text if self.width(text) <= room_px else self._elided(text, int(room_px))
        return self._shaped(shown), self.width(shown)

    def _measure(self, text: str) -> float:
        return self._metrics.horizontalAdvance(text)

    def _elide(self, text: str, room_px: int) -> str:
        return self._metrics.elidedText(text, Qt.TextElideMode.ElideRight, room_px)

    def _shape(self, text: str) -> QStaticText:
        line = QStaticText(text)
        line.setTextFormat(Qt.TextFormat.PlainText)
        return line


@lru_cache(maxsize=16)
def text_cache(style: FontStyle, _system_font: str) -> TextCache:
    return TextCache(style)

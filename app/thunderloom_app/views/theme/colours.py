"""The window's colours, derived from the system palette whenever that changes."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from PySide6.QtGui import QColor, QGuiApplication

from thunderloom.domain.status import Status

Tone = Literal["text", "muted", "accent", "good", "warning", "danger"]

WHITE = QColor("white")

# White text is legible on each, in light and dark mode. Adjacent entries contrast the most.
_MAC_COLOURS = (
    *("#3577d9", "#d1691f", "#23915f", "#8a5cd6", "#cf4585", "#15899b", "#98801a", "#c9463d"),
    *("#5560c4", "#8f6242", "#5f8c26", "#ad4bb5", "#4f7a99", "#a85a6a", "#3d7d70", "#73737f"),
)


@dataclass(frozen=True)
class Colours:
    is_dark: bool
    window: QColor
    sidebar: QColor
    card: QColor
    well: QColor  # an inset area on a card: code, bar tracks, the user's messages
    groove: QColor  # an inset area on the window: segmented controls
    line: QColor
    text: QColor
    muted: QColor
    accent: QColor
    good: QColor
    warning: QColor
    danger: QColor

    def for_tone(self, tone: Tone) -> QColor:
        colour: QColor = getattr(self, tone)
        return colour


def colours() -> Colours:
    return _derive(QGuiApplication.palette().cacheKey())


def mac_colour(status: Status, name: str) -> QColor:
    """A Mac's colour follows its order of joining, so it is the same in every Mac's window."""
    index = next((at for at, node in enumerate(status.nodes) if node.name == name), -1)
    return QColor(_MAC_COLOURS[index % len(_MAC_COLOURS)])


def blend(base: QColor, tint: QColor, amount: float) -> QColor:
    def channel(low: int, high: int) -> int:
        return round(low + (high - low) * amount)

    return QColor(
        channel(base.red(), tint.red()),
        channel(base.green(), tint.green()),
        channel(base.blue(), tint.blue()),
    )


def faded(colour: QColor, opacity: float) -> QColor:
    return QColor(colour.red(), colour.green(), colour.blue(), round(255 * opacity))


@lru_cache(maxsize=4)
def _derive(_palette_key: int) -> Colours:
    palette = QGuiApplication.palette()
    brushes = palette.window(), palette.windowText(), palette.accent()
    window_rgb, text_rgb, accent_rgb = (brush.color().rgb() for brush in brushes)
    system = QColor(window_rgb)
    is_dark = system.lightness() < 128
    text = blend(QColor(text_rgb), system, 0.1)
    window = blend(system, QColor("black"), 0.25) if is_dark else blend(system, WHITE, 0.5)
    card = blend(window, WHITE, 0.055) if is_dark else WHITE
    return Colours(
        is_dark=is_dark,
        window=window,
        sidebar=blend(window, text, 0.045),
        card=card,
        well=blend(card, text, 0.075 if is_dark else 0.055),
        groove=blend(window, text, 0.08),
        line=blend(card, text, 0.14),
        text=text,
        muted=blend(card, text, 0.64),
        accent=QColor(accent_rgb),
        good=QColor("#4cc982" if is_dark else "#1c7f47"),
        warning=QColor("#f0b144" if is_dark else "#9a5f00"),
        danger=QColor("#ff7369" if is_dark else "#c92d24"),
    )

"""The system's font in the few styles that the window uses."""

from typing import Literal

from PySide6.QtGui import QFont, QFontDatabase, QGuiApplication

FontStyle = Literal["body", "strong", "small", "caption", "heading", "title", "code"]

_STYLES: dict[FontStyle, tuple[float, QFont.Weight]] = {
    "body": (1.0, QFont.Weight.Normal),
    "strong": (1.0, QFont.Weight.DemiBold),
    "small": (0.87, QFont.Weight.Normal),
    "caption": (0.87, QFont.Weight.DemiBold),
    "heading": (1.16, QFont.Weight.DemiBold),
    "title": (1.85, QFont.Weight.Bold),
    "code": (0.9, QFont.Weight.Normal),
}


def font(style: FontStyle = "body") -> QFont:
    scale, weight = _STYLES[style]
    chosen = QGuiApplication.font()
    size = chosen.pointSizeF() * scale
    if style == "code":
        chosen = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    elif style in ("small", "caption"):  # tabular digits, so live numbers do not jitter
        chosen.setFeature(QFont.Tag("tnum"), 1)
    chosen.setPointSizeF(size)
    chosen.setWeight(weight)
    return chosen

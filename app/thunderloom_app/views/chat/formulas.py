"""Draws formulas as images, on a thread of their own, and keeps the recent ones."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QImage, QPainter
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.chat.maths import typeset
from thunderloom_app.views.theme.colours import colours

_SIZE_RATIO = 1.2  # the maths font's letters are smaller than the system font's

_typesetter = ThreadPoolExecutor(1, "maths")


@dataclass(frozen=True)
class Formula:
    latex: str
    is_display: bool
    size_px: float
    x_height_px: float  # of the text around it
    colour: str
    pixel_ratio: float

    @classmethod
    def for_widget(cls, widget: QWidget, latex: str, *, is_display: bool) -> "Formula":
        size_px, x_height_px = widget.fontInfo().pixelSize(), widget.fontMetrics().xHeight()
        colour, ratio = colours().text.name(), widget.devicePixelRatioF()
        return cls(latex, is_display, size_px * _SIZE_RATIO, x_height_px, colour, ratio)


@lru_cache(maxsize=1024)
def formula_image(formula: Formula) -> Future[QImage | None]:
    return _typesetter.submit(_draw, formula)


def _draw(formula: Formula) -> QImage | None:
    """Qt centres an image a quarter of an x above the baseline, so it is padded to suit that."""
    drawing = typeset(formula.latex, formula.size_px, formula.colour, is_display=formula.is_display)
    if drawing is None:
        return None
    centre_px = drawing.ascent_px - formula.x_height_px / 4
    if formula.is_display:
        centre_px = drawing.height_px / 2
    half_px, ratio = ceil(max(centre_px, drawing.height_px - centre_px)), formula.pixel_ratio
    size = ceil(ceil(drawing.width_px) * ratio), ceil(2 * half_px * ratio)
    image = QImage(*size, QImage.Format.Format_ARGB32_Premultiplied)
    image.setDevicePixelRatio(ratio)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        area = QRectF(0, half_px - centre_px, drawing.width_px, drawing.height_px)
        QSvgRenderer(drawing.svg).render(painter, area)
    return image

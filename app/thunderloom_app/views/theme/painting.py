"""Drawing primitives for the custom-painted widgets."""

from functools import cache, lru_cache
from importlib.resources import files

from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QGuiApplication, QIcon, QPainter, QPainterPath, QPen, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QWidget

from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.fonts import FontStyle
from thunderloom_app.views.theme.text_cache import text_cache

LEFT = Qt.AlignmentFlag.AlignLeft
CENTRE = Qt.AlignmentFlag.AlignHCenter
RIGHT = Qt.AlignmentFlag.AlignRight


class Canvas(QPainter):
    """A QPainter with helpers. Use it in a `with` block, so that painting ends after an error."""

    def __init__(self, widget: QWidget) -> None:
        super().__init__(widget)
        self.setRenderHint(QPainter.RenderHint.Antialiasing)
        self._system_font = QGuiApplication.font().key()

    def __enter__(self) -> "Canvas":
        return self

    def __exit__(self, *_: object) -> None:
        self.end()

    def box(
        self, area: QRectF, radius: float, fill: QColor | None, border: QColor | QPen | None = None
    ) -> None:
        if fill and not (radius or border):
            self.fillRect(area, fill)
            return
        pen = QPen(border) if border else QPen(Qt.PenStyle.NoPen)
        inset = pen.widthF() / 2 if border else 0
        self.setPen(pen)
        self.setBrush(fill or Qt.BrushStyle.NoBrush)
        self.drawRoundedRect(area.adjusted(inset, inset, -inset, -inset), radius, radius)

    def fill_part(self, shape: QPainterPath, part: QRectF, colour: QColor) -> None:
        self.save()
        self.setClipRect(part, Qt.ClipOperation.IntersectClip)
        self.fillPath(shape, colour)
        self.restore()

    def dot(self, centre: QPointF, colour: QColor, *, hollow: bool = False) -> None:
        area = square(centre, 9)
        self.box(area, 4.5, None if hollow else colour, QPen(colour, 1.4) if hollow else None)

    def text(
        self,
        area: QRectF,
        text: str,
        colour: QColor,
        style: FontStyle = "body",
        align: Qt.AlignmentFlag = LEFT,
    ) -> float:
        """Draw one line, elided to fit, and return its width."""
        if not text:
            return 0
        cached, room_px = text_cache(style, self._system_font), area.width()
        line, width = cached.line(text, room_px)
        self.setFont(cached.font)
        self.setPen(colour)
        left = area.left() + (room_px - width) * _indent(align)
        self.drawStaticText(QPointF(left, area.top() + (area.height() - cached.height) / 2), line)
        return width

    def measure(self, text: str, style: FontStyle = "body") -> float:
        return text_cache(style, self._system_font).width(text) + 2

    def first_fitting(self, width: float, style: FontStyle, *choices: str) -> str:
        """Return the first of `choices` that fits in `width`, or an empty string."""
        return next((text for text in choices if self.measure(text, style) <= width), "")

    def icon(self, name: str, centre: QPointF, colour: QColor, size: float = 16) -> None:
        self.save()
        self.setOpacity(self.opacity() * colour.alphaF())
        icon_renderer(name, colour.name()).render(self, square(centre, size))
        self.restore()


def focus_ring(widget: QWidget) -> QPen | None:
    """Return the focus ring's pen if `widget` has the focus and the keyboard moved it."""
    by_keyboard = widget.window().testAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange)
    return QPen(colours().accent, 2) if by_keyboard and widget.hasFocus() else None


def square(centre: QPointF, size: float) -> QRectF:
    return QRectF(centre.x() - size / 2, centre.y() - size / 2, size, size)


def app_icon() -> QIcon:
    pixmap = QPixmap(512, 512)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        QSvgRenderer(_source("app")).render(painter)
    return QIcon(pixmap)


@cache
def _indent(align: Qt.AlignmentFlag) -> float:
    """The fraction of the spare width that goes to the left of a line."""
    return 1 if align & RIGHT else 0.5 if align & CENTRE else 0


@lru_cache(maxsize=256)
def icon_renderer(name: str, colour: str) -> QSvgRenderer:
    return QSvgRenderer(_source(name).replace(b"currentColor", colour.encode()))


@cache
def _source(name: str) -> bytes:
    return files("thunderloom_resources").joinpath(f"icons/{name}.svg").read_bytes()

"""The chart widget of both plots: axes, event marks, crosshair, panning and zooming."""

from collections.abc import Callable, Sequence
from datetime import datetime
from math import ceil

import pyqtgraph as pg
from PySide6.QtCore import QEvent, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QKeyEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QToolTip

from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.plots.mark_layer import MarkLayer
from thunderloom_app.views.plots.shapes import Shape, ShapesItem
from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.painting import CENTRE, RIGHT, Canvas, focus_ring

MIN_SPAN_S = 0.05
_MAX_SPAN_S = 7 * 86_400
_Y_AXIS_PX, _TIME_AXIS_PX = 60, 20  # the y axis's width and the time axis's height
_TIME_LABEL_PX = 76
_ZOOM = 1.35
_KEYS = {  # key: (pan, as a fraction of the span; factor for the span)
    Qt.Key.Key_Left: (-0.25, 1.0),
    Qt.Key.Key_Right: (0.25, 1.0),
    Qt.Key.Key_Up: (0.0, 1 / _ZOOM),
    Qt.Key.Key_Down: (0.0, _ZOOM),
}


class Chart(pg.GraphicsView):  # type: ignore[misc]
    """Paints its own axis labels, since pyqtgraph's axes shape their text again every frame."""

    hovered = Signal(object)  # a time, or None when the pointer leaves
    panned = Signal(float, float)

    def __init__(self, name: str) -> None:
        self._box = pg.ViewBox(enableMenu=False)
        super().__init__(background=None)
        self.setAccessibleName(name)
        self.setAccessibleDescription("Left and Right move through time. Up and Down zoom.")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setViewportUpdateMode(self.ViewportUpdateMode.FullViewportUpdate)
        self.setCacheMode(self.CacheModeFlag.CacheNone)
        self.setMinimumHeight(70)
        self._marks: Sequence[PlotMark] = ()
        self._ticks: list[tuple[float, str]] = []
        self._shapes, self._crosshair = ShapesItem(), pg.InfiniteLine(angle=90)
        self._crosshair.hide()
        self._box.disableAutoRange()
        self._box.setMouseEnabled(x=True, y=False)
        self._box.setLimits(xMin=0, minXRange=MIN_SPAN_S, maxXRange=_MAX_SPAN_S)
        for item in (self._shapes, self._crosshair):
            self._box.addItem(item, ignoreBounds=True)
        self.addItem(self._box)
        self.scene().sigMouseMoved.connect(self._on_mouse_moved)
        self._box.sigRangeChangedManually.connect(self._report_range)

    @property
    def marks(self) -> MarkLayer:
        return MarkLayer(self._marks, self._box.viewRange()[0], self._box.geometry())

    def present(
        self,
        shapes: Sequence[Shape],
        times_s: tuple[float, float],
        highest: float,
        label: Callable[[float], str],
    ) -> None:
        """Show these times, and values from zero to a little above `highest`."""
        step = _round_step(highest / 3.5)
        values = [step * index for index in range(round(highest / step) + 1)]
        self._ticks = [(value, label(value)) for value in values]
        top = 1.22 * max(highest, values[-1])  # with room for a mark's label
        self._shapes.shown = shapes
        self._box.setRange(xRange=times_s, yRange=(-0.06 * top, top), padding=0)
        self._box.updateMatrix()  # doing this during painting would trigger a second repaint
        self.viewport().update()

    def show_marks(self, marks: Sequence[PlotMark]) -> None:
        self._marks = marks
        self.viewport().update()

    def show_crosshair(self, time_s: float | None) -> None:
        self._crosshair.setVisible(time_s is not None)
        self._crosshair.setPen(colours().text)
        self._crosshair.setValue(time_s or 0)

    def resizeEvent(self, event: QResizeEvent | None) -> None:
        super().resizeEvent(event)
        self._box.setGeometry(QRectF(self.rect()).adjusted(_Y_AXIS_PX, 0, 0, -_TIME_AXIS_PX))

    def drawBackground(self, painter: QPainter, exposed: QRectF) -> None:
        theme, area = colours(), self._box.geometry()
        painter.fillRect(exposed, theme.window)
        for y, _ in self._value_ticks():
            painter.fillRect(QRectF(area.left(), y, area.width(), 1), theme.line)

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        with Canvas(self.viewport()) as canvas:
            if ring := focus_ring(self):
                canvas.box(QRectF(self.rect()), 4, None, ring)
            canvas.setRenderHint(QPainter.RenderHint.Antialiasing, False)
            self._paint_axis_labels(canvas)
            self.marks.paint(canvas)

    def leaveEvent(self, _: QEvent) -> None:
        self.hovered.emit(None)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if move := _KEYS.get(Qt.Key(event.key())):
            self._box.translateBy(x=move[0] * self._box.viewRect().width())
            self._box.scaleBy(x=move[1])
            self._report_range()
        else:
            event.ignore()

    def _on_mouse_moved(self, point: QPointF) -> None:
        is_inside = self._box.geometry().contains(point)
        self.hovered.emit(self._box.mapSceneToView(point).x() if is_inside else None)
        text = self.marks.text_at(point.x(), point.y()) if is_inside else ""
        QToolTip.showText(self.mapToGlobal(point).toPoint(), plain_tooltip(text), self)

    def _report_range(self) -> None:
        self.panned.emit(*self._box.viewRange()[0])

    def _value_ticks(self) -> list[tuple[int, str]]:
        (low, high), height = self._box.viewRange()[1], self._box.geometry().height()
        return [(round(height * (high - at) / (high - low)), text) for at, text in self._ticks]

    def _paint_axis_labels(self, canvas: Canvas) -> None:
        colour, area, (first_s, last_s) = (
            colours().muted,
            self._box.geometry(),
            self._box.viewRange()[0],
        )
        for y, text in self._value_ticks():
            canvas.text(QRectF(0, y - 8, _Y_AXIS_PX - 5, 16), text, colour, "small", RIGHT)
        for time_s, text in _time_ticks(first_s, last_s, area.width()):
            x = area.left() + area.width() * (time_s - first_s) / (last_s - first_s)
            place = QRectF(x - _TIME_LABEL_PX / 2, area.bottom(), _TIME_LABEL_PX, _TIME_AXIS_PX)
            if place.right() <= area.right() + 6:
                canvas.text(place, text, colour, "small", CENTRE)


def _time_ticks(first_s: float, last_s: float, width_px: float) -> list[tuple[float, str]]:
    step_s = _round_step((last_s - first_s) * _TIME_LABEL_PX / max(width_px, _TIME_LABEL_PX))
    times_s = (step_s * index for index in range(ceil(first_s / step_s), ceil(last_s / step_s)))
    digits = 8 if step_s >= 1 else 10 if step_s >= 0.1 else 11
    return [(t, f"{datetime.fromtimestamp(round(t, 3)):%H:%M:%S.%f}"[:digits]) for t in times_s]


def _round_step(rough: float) -> float:
    """Round up to 1, 2 or 5 times a power of ten."""
    power = 10.0 ** int(f"{rough:e}".partition("e")[2])
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)

"""The shapes that a chart draws, with x in seconds and y in the plot's unit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QLineF, QRectF, Qt
from PySide6.QtGui import QColor, QPainter, QPen

from thunderloom_app.state.metrics.series import Floats

_IDLE_GAP_S = 0.05


@dataclass(frozen=True)
class BarSeries:
    starts_s: Floats
    ends_s: Floats
    floors: Floats
    tops: Floats
    colour: QColor

    def paint(self, painter: QPainter, view: QRectF, pixel_s: float) -> None:
        heights = self.tops.clip(max=view.bottom()) - self.floors  # a stall may be too tall for Qt
        widths_s = np.maximum(self.ends_s - self.starts_s, pixel_s)
        sides = np.column_stack([self.starts_s, self.floors, widths_s, heights])
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(self.colour)
        painter.drawRects([QRectF(*each) for each in sides[heights > 0].tolist()])


@dataclass(frozen=True)
class StepLine:
    """A step line, with a gap wherever there was no sample."""

    starts_s: Floats
    ends_s: Floats
    values: Floats
    pen: QPen

    def paint(self, painter: QPainter, view: QRectF, pixel_s: float) -> None:
        times_s = np.column_stack([self.starts_s, self.ends_s]).ravel()
        connect = np.ones(len(times_s), dtype=bool)
        connect[1:-1:2] = self.starts_s[1:] - self.ends_s[:-1] < _IDLE_GAP_S
        shown_s = times_s.clip(view.left() - pixel_s, view.right() + pixel_s)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.strokePath(pg.arrayToQPath(shown_s, self.values.repeat(2), connect), self.pen)
        painter.restore()


@dataclass(frozen=True)
class ReferenceLine:
    value: float
    colour: QColor

    def paint(self, painter: QPainter, view: QRectF, pixel_s: float) -> None:
        painter.setPen(QPen(self.colour, 0, Qt.PenStyle.DashLine))
        painter.drawLine(QLineF(view.left(), self.value, view.right(), self.value))


Shape = BarSeries | StepLine | ReferenceLine


class ShapesItem(pg.GraphicsObject):  # type: ignore[misc]
    """One graphics item for all shapes. With eight Macs, an item each took two frames to redraw."""

    shown: Sequence[Shape] = ()

    def boundingRect(self) -> QRectF:
        return self.viewRect() or QRectF()

    def viewRangeChanged(self) -> None:
        self.prepareGeometryChange()

    def paint(self, painter: QPainter, *_: object) -> None:
        view = self.getViewBox().viewRect()
        pixel_s = 1 / painter.transform().m11()
        for shape in self.shown:
            shape.paint(painter, view, pixel_s)

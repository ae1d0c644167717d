"""Containers: filled backgrounds, cards and the splitter."""

from typing import Literal

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QLayout, QSplitter, QSplitterHandle, QWidget

from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.painting import Canvas

Fill = Literal["window", "sidebar", "card", "well", "groove"]


class Surface(QWidget):
    def __init__(
        self, fill: Fill, layout: QLayout | None = None, *, radius: int = 0, bordered: bool = False
    ) -> None:
        super().__init__()
        self._fill = fill
        self._radius = radius
        self._bordered = bordered
        if layout:
            self.setLayout(layout)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme = colours()
        with Canvas(self) as canvas:
            edge = theme.line if self._bordered else None
            canvas.box(QRectF(self.rect()), self._radius, getattr(theme, self._fill), edge)


def card(layout: QLayout) -> Surface:
    return Surface("card", layout, radius=10, bordered=True)


class Splitter(QSplitter):
    """A splitter with a one-pixel handle. Qt itself widens the area that can be dragged."""

    def __init__(self, orientation: Qt.Orientation, *panes: QWidget, grow: QWidget) -> None:
        super().__init__(orientation, handleWidth=1, childrenCollapsible=False)
        for index, pane in enumerate(panes):
            self.addWidget(pane)
            self.setStretchFactor(index, int(pane is grow))

    def createHandle(self) -> QSplitterHandle:
        return _Hairline(self.orientation(), self)


class _Hairline(QSplitterHandle):
    def paintEvent(self, _: QPaintEvent) -> None:
        with Canvas(self) as canvas:
            canvas.fillRect(self.contentsRect(), colours().line)

"""The profile of one step: a bar, a time and a percentage for each component of the model."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QColor, QPaintEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from thunderloom.domain.profile import COMPONENT_TITLES, StepBreakdown, format_ms, format_share
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.painting import Canvas

_BAR_PX = 8
_FIGURE_PX = 56


class ComponentBars(QWidget):
    def __init__(self, step: StepBreakdown, colour: QColor) -> None:
        super().__init__()
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setHorizontalSpacing(10)
        grid.setVerticalSpacing(3)
        grid.setColumnStretch(1, 1)
        right = Qt.AlignmentFlag.AlignRight
        for line, (component, share) in enumerate(step.shares.items()):
            grid.addWidget(Label(COMPONENT_TITLES[component], "small"), line, 0)
            grid.addWidget(_Bar(share, colour), line, 1)
            time = Label(format_ms(step.component_ms[component]), "small", "muted")
            grid.addWidget(time, line, 2, right)
            grid.addWidget(Label(format_share(share), "small"), line, 3, right)
        grid.setColumnMinimumWidth(2, _FIGURE_PX + 10)
        grid.setColumnMinimumWidth(3, _FIGURE_PX - 14)


class _Bar(QWidget):
    def __init__(self, share: float, colour: QColor) -> None:
        super().__init__()
        self._share = share
        self._colour = colour
        self.setFixedHeight(_BAR_PX)
        self.setAccessibleName(f"{format_share(share)} of the step")

    def paintEvent(self, _: QPaintEvent) -> None:
        area = QRectF(self.rect())
        with Canvas(self) as canvas:
            canvas.box(area, 2, colours().well)
            area.setWidth(max(2, area.width() * self._share))
            canvas.box(area, 2, self._colour)

"""A check box drawn as an on/off switch."""

from PySide6.QtCore import QPoint, QPointF, QRectF, Qt
from PySide6.QtGui import QAction, QPaintEvent
from PySide6.QtWidgets import QCheckBox

from thunderloom_app.views.theme.colours import WHITE, blend, colours
from thunderloom_app.views.theme.painting import Canvas, focus_ring, square


class Switch(QCheckBox):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_LayoutUsesWidgetRect)
        self.setFixedSize(40, 26)

    @classmethod
    def from_action(cls, action: QAction) -> "Switch":
        switch = cls(action.text())
        switch.setEnabled(action.isEnabled())
        switch.setChecked(action.isChecked())
        switch.clicked.connect(action.trigger)
        action.enabledChanged.connect(switch.setEnabled)
        action.toggled.connect(switch.setChecked)
        return switch

    def hitButton(self, point: QPoint) -> bool:
        return self.rect().contains(point)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, area = colours(), QRectF(self.rect())
        track = area.adjusted(3, 3, -3, -3)
        radius = track.height() / 2
        x = track.right() - radius if self.isChecked() else track.left() + radius
        with Canvas(self) as canvas:
            canvas.setOpacity(1 if self.isEnabled() else 0.4)
            canvas.box(area, area.height() / 2, None, focus_ring(self))
            fill = theme.accent if self.isChecked() else blend(theme.card, theme.text, 0.22)
            canvas.box(track, radius, fill)
            canvas.box(square(QPointF(x, track.center().y()), 2 * radius - 4), radius - 2, WHITE)

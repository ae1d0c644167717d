"""A row of badges that say whether a model loads, and what it can do."""

from PySide6.QtCore import QPointF, QRectF, QSize
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QLabel, QSizePolicy, QWidget

from thunderloom_app.state.models.checks import Badge
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.layouts import discard, row
from thunderloom_app.views.theme.colours import Tone, colours, faded
from thunderloom_app.views.theme.fonts import font
from thunderloom_app.views.theme.painting import Canvas

_LOOKS: dict[str, tuple[str, Tone]] = {
    "loads": ("check", "good"),
    "refused": ("error", "danger"),
    "feature": ("check", "accent"),
    "unused": ("info", "muted"),
    "waiting": ("info", "muted"),
    "failed": ("warning", "warning"),
}
_TEXT_LEFT_PX, _TEXT_RIGHT_PX = 22, 10


class BadgeRow(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.badges: list[Badge] = []
        self._labels: list[QLabel] = []
        self._row = row(gap=6)
        self.setLayout(self._row)

    def present(self, badges: list[Badge]) -> None:
        if badges == self.badges:
            return
        for label in self._labels:
            self._row.removeWidget(label)
            discard(label)
        self.badges, self._labels = badges, [_BadgeLabel(badge) for badge in badges]
        for label in self._labels:
            self._row.addWidget(label)


class _BadgeLabel(QLabel):
    def __init__(self, badge: Badge) -> None:
        super().__init__(badge.text)
        self._icon, self._tone = _LOOKS[badge.kind]
        self.setFont(font("small"))
        self.setToolTip(plain_tooltip(badge.details))
        self.setAccessibleDescription(badge.details)
        self.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Fixed)

    def sizeHint(self) -> QSize:
        return super().sizeHint() + QSize(_TEXT_LEFT_PX + _TEXT_RIGHT_PX, 6)

    def paintEvent(self, _: QPaintEvent) -> None:
        area, theme = QRectF(self.rect()), colours()
        colour, radius = theme.for_tone(self._tone), area.height() / 2
        with Canvas(self) as canvas:
            canvas.box(area, radius, faded(colour, 0.14))
            canvas.icon(self._icon, QPointF(_TEXT_LEFT_PX / 2 + 1, radius), colour, 12)
            canvas.text(area.adjusted(_TEXT_LEFT_PX, 0, 0, 0), self.text(), theme.text, "small")

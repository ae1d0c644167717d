"""A thin bar for progress, or for how full something is."""

from PySide6.QtCore import QRectF, QVariantAnimation
from PySide6.QtGui import QHideEvent, QPaintEvent, QShowEvent
from PySide6.QtWidgets import QProgressBar

from thunderloom_app.views.theme.colours import Tone, colours
from thunderloom_app.views.theme.painting import Canvas

_STEPS = 1000
_SWEEP_MS = 1800
_SWEEP_WIDTH = 0.3


class ProgressBar(QProgressBar):
    def __init__(self, name: str) -> None:
        super().__init__(maximum=_STEPS)
        self.setAccessibleName(name)
        self._tone: Tone = "accent"
        self.setFixedHeight(4)
        self._sweep = QVariantAnimation(self, startValue=0.0, endValue=0.0, duration=_SWEEP_MS)
        self._sweep.setKeyValueAt(0.5, 1.0)
        self._sweep.setLoopCount(-1)
        self._sweep.valueChanged.connect(lambda _: self.update())

    def show_fraction(self, fraction: float, tone: Tone = "accent") -> None:
        value = round(_STEPS * min(1.0, fraction))
        if (value, _STEPS, tone) != (self.value(), self.maximum(), self._tone):
            self._tone = tone
            self._sweep.stop()
            self.setUpdatesEnabled(False)  # setValue would repaint before pending layouts run
            self.setMaximum(_STEPS)
            self.setValue(value)
            self.setUpdatesEnabled(True)

    def show_busy(self) -> None:
        """Animate the bar, for work whose progress is unknown."""
        self.setMaximum(0)
        if self.isVisible():
            self._sweep.start()

    def showEvent(self, _: QShowEvent) -> None:
        if self.maximum() == 0:
            self._sweep.start()

    def hideEvent(self, _: QHideEvent) -> None:
        self._sweep.stop()

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, area = colours(), QRectF(self.rect())
        with Canvas(self) as canvas:
            canvas.box(area, 2, theme.line)
            if self.maximum() == 0:
                room, along = area.width() * (1 - _SWEEP_WIDTH), self._sweep.currentValue()
                canvas.box(area.adjusted(room * along, 0, room * (along - 1), 0), 2, theme.accent)
            elif self.value() > 0:
                area.setWidth(max(4, area.width() * self.value() / _STEPS))
                canvas.box(area, 2, theme.for_tone(self._tone))

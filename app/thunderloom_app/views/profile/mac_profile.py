"""One Mac's card on the Profile tab: its progress, and then its results."""

from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor, QPaintEvent
from PySide6.QtWidgets import QWidget

from thunderloom.domain.profile import Phase, ProfileUpdate, StepBreakdown, format_speed
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.progress_bar import ProgressBar
from thunderloom_app.views.controls.surfaces import card
from thunderloom_app.views.profile.bars import ComponentBars
from thunderloom_app.views.theme.painting import Canvas


class MacProfileCard(QWidget):
    def __init__(self, name: str, colour: QColor) -> None:
        super().__init__()
        self._speed = Label(style="strong")
        self._detail = Label(style="small", tone="muted", wrap=True)
        self._caveat = Label(style="small", tone="muted", wrap=True)
        self._meter = ProgressBar(f"Profile of {name}")
        self._bars = KeyedList[str, ComponentBars](
            lambda step: ComponentBars(StepBreakdown.model_validate_json(step), colour)
        )
        heading = row(_Dot(colour), ElidedLabel(name, "strong"), STRETCH, self._speed, gap=6)
        parts = heading, self._detail, 2, self._meter, self._bars, self._caveat
        self.setLayout(column(card(column(*parts, gap=4, margins=(14, 10, 14, 12)))))

    def present(self, news: ProfileUpdate, phase: Phase) -> None:
        timings = news.profile.timings if news.profile else None
        step = timings.of(phase) if timings else None
        self._speed.set_message(
            f"about {format_speed(step.tokens_per_second)} tok/s" if step else None
        )
        self._detail.set_message(timings.describe(phase) if timings else f"{news.doing}…")
        self._caveat.set_message(timings.caveat if timings else None)
        self._bars.set_items([step.model_dump_json()] if step else [])
        self._meter.setVisible(step is None)
        if news.fraction:
            self._meter.show_fraction(news.fraction)
        elif step is None:
            self._meter.show_busy()


class _Dot(QWidget):
    def __init__(self, colour: QColor) -> None:
        super().__init__()
        self._colour = colour
        self.setFixedSize(10, 10)

    def paintEvent(self, _: QPaintEvent) -> None:
        with Canvas(self) as canvas:
            canvas.dot(QRectF(self.rect()).center(), self._colour)

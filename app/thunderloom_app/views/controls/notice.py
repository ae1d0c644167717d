"""Inline banners that show a cause, its fix and an optional button."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPaintEvent
from PySide6.QtWidgets import QWidget

from thunderloom.domain.problem import Problem
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import IconWidget, Label
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.theme.colours import blend, colours
from thunderloom_app.views.theme.painting import Canvas

Severity = Literal["accent", "warning", "danger"]

ICONS: dict[Severity, str] = {"accent": "info", "warning": "warning", "danger": "error"}


@dataclass(frozen=True)
class Notice:
    severity: Severity
    cause: str
    fix: str = ""
    button: str = ""
    on_click: Callable[[], object] | None = field(default=None, compare=False)
    dismiss: Callable[[], object] | None = field(default=None, compare=False)

    @classmethod
    def from_problem(cls, problem: Problem, severity: Severity = "danger") -> "Notice":
        return cls(severity, problem.cause, problem.fix)


class NoticeBox(QWidget):
    def __init__(self, notice: Notice) -> None:
        super().__init__()
        self._severity = notice.severity
        labels = column(Label(notice.cause, wrap=True).selectable(), gap=2)
        if notice.fix:
            labels.addWidget(Label(notice.fix, "small", "muted", wrap=True).selectable())
        layout = row(margins=(10, 8, 8, 8))
        icon = IconWidget(ICONS[notice.severity], notice.severity)
        layout.addWidget(icon, alignment=Qt.AlignmentFlag.AlignTop)
        layout.addLayout(labels, 1)
        if notice.button:
            layout.addWidget(Button(notice.button, notice.on_click, kind="primary"))
        if notice.dismiss:
            layout.addWidget(Button("", notice.dismiss, kind="quiet", icon="close", name="Dismiss"))
        self.setLayout(layout)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme = colours()
        tint = theme.for_tone(self._severity)
        with Canvas(self) as canvas:
            fill, edge = blend(theme.card, tint, 0.09), blend(theme.card, tint, 0.35)
            canvas.box(QRectF(self.rect()), 8, fill, edge)


class NoticeList(KeyedList[Notice, NoticeBox]):
    def __init__(self) -> None:
        super().__init__(NoticeBox)

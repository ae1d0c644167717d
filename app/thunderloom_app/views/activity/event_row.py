"""One row of the Activity screen: an event's time, title, cause and fix."""

from datetime import date, datetime

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from thunderloom.domain.activity import ActivityEvent, Level
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.views.controls.label import ElidedLabel, IconWidget, Label
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.theme.colours import Tone

_ICONS: dict[Level, tuple[str, Tone]] = {
    "info": ("info", "muted"),
    "warning": ("warning", "warning"),
    "error": ("error", "danger"),
}


class EventRow(QWidget):
    def __init__(self, event: ActivityEvent) -> None:
        super().__init__(accessibleName=f"{event.level.capitalize()}: {event.title}")
        title = ElidedLabel(event.title, "strong")
        where = None if event.node and event.node in event.title else event.node
        stamp = Label(join_with_dots(where, _when(event.time_s)), "small", "muted")
        labels = column(row(title, stamp, grow=title), gap=2)
        if event.cause:
            labels.addWidget(Label(event.cause, wrap=True).selectable())
        if event.fix:
            labels.addWidget(Label(event.fix, "small", "muted", wrap=True).selectable())
        layout = row(gap=10)
        layout.addWidget(IconWidget(*_ICONS[event.level]), alignment=Qt.AlignmentFlag.AlignTop)
        layout.addLayout(labels, 1)
        self.setLayout(layout)


def _when(time_s: float) -> str:
    moment = datetime.fromtimestamp(time_s)
    return f"{moment:%H:%M:%S}" if moment.date() == date.today() else f"{moment:%-d %b, %H:%M:%S}"

"""The sheet that runs the self-test and lists each check as it finishes."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from thunderloom.domain.doctor import DoctorCheck
from thunderloom_app.state.settings.self_test import SelfTestRunner
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet, ask_save_path
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import IconWidget, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.progress_bar import ProgressBar
from thunderloom_app.views.theme.colours import Tone

_WIDTH_PX, _LIST_PX, _TOPIC_PX = 760, 400, 104
_DETAIL = (
    "In a few minutes it checks the GPU, macOS's permissions and generated models, on this Mac and "
    "with one other. It downloads nothing, and leaves your models running."
)
_ICONS: dict[str, tuple[str, Tone, str]] = {
    "ok": ("check", "good", "Passed"),
    "note": ("info", "warning", "Note"),
    "fail": ("error", "danger", "Failed"),
}


class SelfTestSheet(Sheet):
    """Opening the sheet starts the test, and closing it cancels the test."""

    def __init__(self, parent: QWidget, test: SelfTestRunner) -> None:
        self._test = test
        self._meter = ProgressBar("Self-test progress")
        self._verdict = Label(style="strong", wrap=True)
        self._checks = KeyedList[DoctorCheck, QWidget](_check_row, gap=8)
        self._notices = NoticeList()
        area = scroll_area(as_widget(column(self._checks, STRETCH)))
        area.setMinimumHeight(_LIST_PX)
        body = column(area, self._notices, self._meter, self._verdict, gap=10, grow=area)
        super().__init__(parent, "Self-test", _DETAIL, body, width=_WIDTH_PX)

        self._save = Button("Save Report…", self._ask_path, icon="export")
        self._again = Button("Run Again", test.start)
        self.footer.insertWidget(0, self._save)
        self.footer.insertWidget(1, self._again)
        test.changed.connect(self._refresh)
        self.finished.connect(test.cancel)
        test.start()

    def _ask_path(self) -> None:
        ask_save_path(self, "Thunderloom self-test.txt", {"txt": "Text"}, self._test.save_report)

    def _refresh(self) -> None:
        test = self._test
        failed = ", ".join(check.topic for check in test.checks if check.level == "fail")
        verdict = f"Failed: {failed}. Attach the report to a bug." if failed else "Passed."
        self._verdict.set_message(
            verdict if test.has_report else None, "danger" if failed else "text"
        )
        self._checks.set_items(test.checks)
        self._notices.set_items(map(Notice.from_problem, test.problems))
        self._meter.setVisible(test.is_running)
        if test.is_running:
            self._meter.show_busy()
        self._save.setVisible(test.has_report)
        self._again.setVisible(not test.is_running)
        self.close_button.set_caption("Cancel" if test.is_running else "Close")
        self.fit()


def _check_row(check: DoctorCheck) -> QWidget:
    icon, tone, name = _ICONS[check.level]
    mark, topic = IconWidget(icon, tone), Label(check.topic, "strong", wrap=True)
    mark.setAccessibleName(name)
    topic.setFixedWidth(_TOPIC_PX)
    layout = row()
    layout.addWidget(mark, alignment=Qt.AlignmentFlag.AlignTop)
    layout.addWidget(topic, alignment=Qt.AlignmentFlag.AlignTop)
    layout.addWidget(Label(check.text, tone="muted", wrap=True).selectable(), 1)
    return as_widget(layout)

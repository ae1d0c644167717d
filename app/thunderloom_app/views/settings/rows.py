"""A row of the Settings window: a title, an explanation and a control."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.settings.installation import Installation
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.switch import Switch


class SettingRow(QWidget):
    def __init__(self, title: str, control: QWidget, detail: str = "") -> None:
        super().__init__()
        self.control = control
        self.detail = Label(detail, "small", "muted", wrap=True).selectable()
        layout = row(gap=16)
        layout.addLayout(column(Label(title), self.detail, STRETCH, gap=2), 1)
        layout.addWidget(control, alignment=Qt.AlignmentFlag.AlignTop)
        self.setLayout(layout)


class LoginRow(SettingRow):
    def __init__(self, installation: Installation, action: QAction) -> None:
        super().__init__("Start at login", Switch.from_action(action))
        self._installation = installation
        installation.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        login = self._installation.login
        advice = login.advice if login else ""
        self.detail.setText(f"Your other Macs can then use this one at any time. {advice}")

"""The placeholder that a view shows while it is empty, loading or failed."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from thunderloom_app.views.controls.label import IconWidget, Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row


class EmptyState(QWidget):
    def __init__(self, icon: str, *buttons: QWidget) -> None:
        super().__init__()
        self.title = Label(style="strong", wrap=True)
        self.detail = Label(tone="muted", wrap=True)
        for label in (self.title, self.detail):
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        glyph = row(STRETCH, IconWidget(icon, size=28), STRETCH)
        actions = row(STRETCH, *buttons, STRETCH)
        parts = STRETCH, glyph, 2, self.title, self.detail, 4, actions, STRETCH
        self.setLayout(column(*parts, gap=5, margins=(28, 4, 28, 4)))

    def set_message(self, title: str, detail: str = "") -> None:
        self.title.setText(title)
        self.detail.set_message(detail)

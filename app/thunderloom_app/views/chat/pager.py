"""The buttons that switch between a turn's versions."""

from collections.abc import Callable

from PySide6.QtWidgets import QWidget

from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import Label, plain_tooltip
from thunderloom_app.views.controls.layouts import STRETCH, row


class Pager(QWidget):
    def __init__(self, flip: Callable[[int], object]) -> None:
        super().__init__()
        self.back = Button(
            "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
            lambda: flip(-1),
            kind="quiet",
            name="Previous version",
            style="strong",
        )
        self._place = Label(style="small", tone="muted")
        self._place.setToolTip(plain_tooltip("The chat continues from the one shown."))
        self.forward = Button(
            "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
            lambda: flip(1),
            kind="quiet",
            name="Next version",
            style="strong",
        )
        self.setLayout(row(self.back, self._place, self.forward, STRETCH, gap=2))

    def present(self, position: int, count: int) -> None:
        self.setVisible(count > 1)
        self._place.setText(f"Version {position + 1} of {count}")
        self.back.setEnabled(position > 0)
        self.forward.setEnabled(position < count - 1)

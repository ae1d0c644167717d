"""What some long work is doing, with a bar and a Cancel button."""

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QWidget

from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import ElidedLabel
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.controls.progress_bar import ProgressBar


class ProgressRow(QWidget):
    def __init__(self, name: str, cancel: QAction) -> None:
        super().__init__()
        self.label = ElidedLabel(style="small")
        self.cancel = Button.from_action(cancel, "Cancel")
        self._bar = ProgressBar(name)
        work = column(self.label, self._bar, gap=3)
        self.setLayout(row(work, self.cancel, gap=12, grow=work))
        self.hide()

    def present(self, doing: str | None, fraction: float = 0.0) -> None:
        """With nothing to say, it hides."""
        self.setVisible(doing is not None)
        if doing is not None:
            self.label.setText(f"{doing}…")
            if fraction:
                self._bar.show_fraction(fraction)
            else:
                self._bar.show_busy()

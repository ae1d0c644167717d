"""The button that opens and closes a section."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.theme.fonts import FontStyle


class DisclosureButton(Button):
    """The section starts closed."""

    changed = Signal()

    def __init__(self, caption: str, section: QWidget, style: FontStyle = "body") -> None:
        super().__init__(caption, self._toggle, kind="quiet", icon="right", style=style)
        self.is_open = False
        self._section = section
        section.hide()

    def set_open(self, is_open: bool) -> None:
        if is_open != self.is_open:
            self.is_open, self.icon_name = is_open, "down" if is_open else "right"
            self._section.setVisible(is_open)
            self.update()
            self.changed.emit()

    def set_has_content(self, has_content: bool) -> None:
        """Hide both the section and this button if the section is empty."""
        self.setVisible(has_content)
        self._section.setVisible(has_content and self.is_open)

    def _toggle(self) -> None:
        self.set_open(not self.is_open)

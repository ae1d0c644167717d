"""Takes each screenshot in dark and light mode, switching while the window is open."""

from PySide6.QtGui import QColor, QPalette
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tests.support.layout_flaws import layout_flaws

_SETTLE_MS = 250
# The window, text, field and accent colours of macOS.
_APPEARANCES = {
    "dark": ("#323232", "#ffffff", "#1e1e1e", "#0a84ff"),
    "light": ("#ececec", "#000000", "#ffffff", "#007aff"),
}


class Screenshots:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.count, self.flaws = folder, 0, []

    def take(self, name, widget):
        self.count += 1
        for appearance, colours in _APPEARANCES.items():
            QApplication.setPalette(_palette(*map(QColor, colours)))
            QTest.qWait(_SETTLE_MS)
            widget.grab().save(str(self.folder / f"{name}-{appearance}.png"))
        found = layout_flaws(widget)
        self.flaws += found
        print(name, *found, sep="\n  ", flush=True)


def _palette(window, text, field, accent):
    palette, role = QPalette(window, window), QPalette.ColorRole
    dim = QColor(text.red(), text.green(), text.blue(), 110)
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(each, text)
        palette.setColor(QPalette.ColorGroup.Disabled, each, dim)
    palette.setColor(role.PlaceholderText, dim)
    palette.setColor(role.Base, field)
    palette.setColor(role.Accent, accent)
    palette.setColor(role.Highlight, accent)
    return palette

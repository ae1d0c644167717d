"""The menu-bar icon. macOS wants it monochrome, so its shape shows the state."""

from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QIcon, QPainter, QPixmap

from thunderloom_app.state.settings.this_mac_summary import IconState
from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.painting import icon_renderer

_POINTS = 18


def status_icon(mood: IconState) -> QIcon:
    icon = QIcon()
    for scale in (1, 2, 3):
        pixmap = QPixmap(_POINTS * scale, _POINTS * scale)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            renderer = icon_renderer(f"bolt-{mood}", colours().text.name())
            renderer.render(painter, QRectF(pixmap.rect()))
        icon.addPixmap(pixmap)
    icon.setIsMask(True)  # macOS then tints it to match the menu bar
    return icon

"""The commands that every Mac app has, in its Edit and Window menus."""

from functools import partial

from PySide6.QtWidgets import QApplication, QWidget

from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.desktop import bring_forward


def bind_standard_commands(window: QWidget, commands: Commands) -> None:
    commands.bind(
        {
            Command.CUT: partial(_call_on_focused, "cut"),
            Command.COPY: partial(_call_on_focused, "copy"),
            Command.PASTE: partial(_call_on_focused, "paste"),
            Command.SELECT_ALL: partial(_call_on_focused, "selectAll"),
            Command.CLOSE: lambda: (QApplication.activeWindow() or window).close(),
            Command.MINIMISE: window.showMinimized,
            Command.ZOOM: lambda: (
                window.showNormal if window.isMaximized() else window.showMaximized
            )(),
            Command.SHOW_WINDOW: partial(bring_forward, window),
        }
    )


def _call_on_focused(slot: str) -> None:
    """Call the slot on the widget that has the focus, if it has that slot."""
    if method := getattr(QApplication.focusWidget(), slot, None):
        method()

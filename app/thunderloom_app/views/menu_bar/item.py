"""The menu-bar item and its menu."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QAction, QGuiApplication
from PySide6.QtWidgets import QMenu, QSystemTrayIcon, QWidget

from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.settings.this_mac_summary import IconState, ModelUse
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import populate_on_show
from thunderloom_app.views.controls.label import menu_text
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.menu_bar.icon import status_icon
from thunderloom_app.views.settings.this_mac_commands import ThisMacCommands, limit_title


class MenuBarItem(QSystemTrayIcon):
    """Menu items are updated in place, so that they stay current while the menu is open."""

    model_chosen = Signal(str)

    def __init__(
        self, parent: QWidget, state: AppState, commands: Commands, this_mac: ThisMacCommands
    ) -> None:
        super().__init__(parent)
        self._this_mac = state.this_mac
        self._commands = commands
        self._start = commands[Command.START_AGENT]
        self._mood: IconState | None = None
        self._uses: tuple[ModelUse, ...] | None = None
        self._use_lines: list[QAction] = []
        self.menu = menu = QMenu(parent)
        self._name, self._state = _line(menu), _line(menu)
        self._restart = add_item(menu, "Start Again", self._start.trigger)
        menu.addSeparator()
        self._users = _line(menu)
        self._after_uses = menu.addSeparator()
        self._code = add_item(menu, "", self._on_code_clicked)
        self._address = _line(menu)
        self.limits = populate_on_show(QMenu(menu), this_mac.populate_limits)
        menu.addSeparator()
        menu.addMenu(self.limits).setMenuRole(QAction.MenuRole.NoRole)
        menu.addActions([this_mac.pause, this_mac.login])
        menu.addSeparator()
        # These are copies, since macOS moves actions that have a menu role to the app's menu.
        add_item(menu, "Open Thunderloom", commands[Command.SHOW_WINDOW].trigger)
        for command in (Command.SETTINGS, None, Command.STOP_AND_QUIT, Command.QUIT):
            if command:
                add_item(menu, commands[command].text(), commands[command].trigger)
            else:
                menu.addSeparator()
        self.setContextMenu(menu)
        menu.aboutToShow.connect(state.installation.refresh)
        self._start.enabledChanged.connect(self._restart.setVisible)
        self._restart.setVisible(self._start.isEnabled())
        state.this_mac.changed.connect(self._refresh)
        self._refresh()

    def _on_code_clicked(self) -> None:
        if code := self._this_mac.code:
            QGuiApplication.clipboard().setText(code)
        else:
            self._this_mac.renew_code()
            for command in (Command.SHOW_WINDOW, Command.ADD_MAC):  # the click has closed the menu
                self._commands[command].trigger()

    def _refresh(self) -> None:
        node, summary, code = self._this_mac.node, self._this_mac.summary, self._this_mac.code
        self._name.setText(menu_text(node.name if node else "Thunderloom"))
        self._state.setText(summary.state)
        self._users.setText("Using This Mac" if summary.uses else "No model is using this Mac")
        self._code.setText(f"Pairing Code: {code}" if code else "Show a Pairing Code…")
        self._address.setText(f"Address: {node.address}" if node else "")
        self._address.setVisible(bool(node and node.address and code))
        limit = node.settings.memory_limit_bytes if node else None
        self.limits.setTitle(f"Memory Limit: {limit_title(limit)}" if limit else "Memory Limit")
        for action in (self._users, self._code, self.limits.menuAction()):
            action.setVisible(node is not None)
        if (tooltip := f"Thunderloom: {summary.state}") != self.toolTip():
            self.setToolTip(tooltip)
        if summary.icon_state != self._mood:
            self._mood = summary.icon_state
            self.setIcon(status_icon(summary.icon_state))
        if summary.uses != self._uses:
            self._show_uses(summary.uses)

    def _show_uses(self, uses: tuple[ModelUse, ...]) -> None:
        for line in self._use_lines:
            self.menu.removeAction(line)
            line.deleteLater()
        self._uses = uses
        self._use_lines = [
            _line(
                self.menu, f"{use.title} ({use.detail})", partial(self.model_chosen.emit, use.model)
            )
            for use in uses
        ]
        self.menu.insertActions(self._after_uses, self._use_lines)


def _line(menu: QMenu, text: str = "", chosen: Callable[[], object] | None = None) -> QAction:
    line = add_item(menu, text, chosen or (lambda: None))
    line.setEnabled(chosen is not None)
    return line

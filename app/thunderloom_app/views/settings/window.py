"""The Settings window. Each change takes effect at once."""

from functools import partial

from PySide6.QtGui import QPaintEvent, QShowEvent
from PySide6.QtWidgets import QDialog, QWidget

from thunderloom.domain.units import format_bytes
from thunderloom_app.state.app_state import AppState
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.desktop import reveal
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, column
from thunderloom_app.views.controls.surfaces import card
from thunderloom_app.views.controls.switch import Switch
from thunderloom_app.views.settings.prefix_cache_row import PrefixCacheRow
from thunderloom_app.views.settings.rows import LoginRow, SettingRow
from thunderloom_app.views.settings.this_mac_commands import ThisMacCommands, limit_title
from thunderloom_app.views.theme.colours import colours
from thunderloom_app.views.theme.painting import Canvas

_WIDTH_PX = 520
_PAUSING = "Running models move to your other Macs, and none runs here until you share again."


class SettingsWindow(QDialog):
    def __init__(
        self, parent: QWidget, state: AppState, commands: Commands, this_mac: ThisMacCommands
    ) -> None:
        super().__init__(parent)
        self._this_mac = state.this_mac
        self._installation = state.installation
        self.limit = Button(name="Memory limit").with_menu(this_mac.populate_limits)
        self.pause = Switch.from_action(this_mac.pause)
        self.login = LoginRow(state.installation, this_mac.login)
        self._install = Button.from_action(commands[Command.INSTALL_COMMAND], "Install…")
        self._limit = SettingRow("Memory limit", self.limit)
        self._command = SettingRow("The thunderloom command", self._install)
        self._prefix_cache = state.prefix_cache
        self.prefix_cache = PrefixCacheRow(state.prefix_cache)
        self._name = Label(style="caption", tone="muted")
        folder = Button("Show", partial(reveal, state.home.path), name="State folder")
        files = SettingRow("Pairings, plans and chats", folder, str(state.home.path))
        sharing = self._limit, SettingRow("Free this Mac", self.pause, _PAUSING)
        self.setLayout(
            column(
                *(self._name, _group(*sharing), 8),
                *(
                    Label("General", "caption", "muted"),
                    _group(self.login, self._command, self.prefix_cache, files),
                ),
                STRETCH,
                gap=6,
                margins=20,
            )
        )
        self.setWindowTitle("Thunderloom Settings")
        self.setFixedWidth(_WIDTH_PX)
        self.addActions([commands[Command.CLOSE], commands[Command.QUIT]])
        for source in (state.this_mac, state.installation, state.prefix_cache):
            source.changed.connect(self._refresh)

    def showEvent(self, _: QShowEvent) -> None:
        self._installation.refresh()
        self._prefix_cache.change()
        self._refresh()
        self.setFocus()

    def paintEvent(self, _: QPaintEvent) -> None:
        with Canvas(self) as canvas:
            canvas.fillRect(self.rect(), colours().window)

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        node, installation = self._this_mac.node, self._installation
        self._name.setText(f"This Mac, {node.name}" if node else "This Mac")
        self.limit.setEnabled(node is not None)
        self.limit.set_caption(limit_title(node.settings.memory_limit_bytes) if node else "Unknown")
        self._limit.detail.setText(
            f"Models may take up to {format_bytes(node.usable_bytes or 0)} here."
            if node
            else "Thunderloom's agent is not running."
        )
        self._install.setVisible(not installation.has_command)
        self._command.detail.setText(
            f"Installed as {installation.command.path}"
            if installation.has_command
            else "For Terminal, scripts and SSH."
        )
        self.setFixedHeight(self.heightForWidth(_WIDTH_PX))


def _group(*rows: QWidget) -> QWidget:
    return card(column(*rows, gap=14, margins=14))

"""This Mac's commands: Free This Mac, memory limit, Start at Login and installing the CLI."""

import shlex
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.units import format_bytes, parse_bytes
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.background import Problems
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.dialogs import Sheet, ask, ask_text, show_problems
from thunderloom_app.views.controls.menu_items import add_item


class ThisMacCommands(QObject):
    def __init__(
        self, state: AppState, commands: Commands, dialog_parent: Callable[[], QWidget]
    ) -> None:
        """`dialog_parent` returns a visible window, since the main window may be closed."""
        super().__init__()
        self._this_mac = state.this_mac
        self._sharing = state.sharing
        self._installation = state.installation
        self._dialog_parent = dialog_parent
        self.pause = self._switch("Free This Mac", self._set_paused)
        self.login = self._switch("Start at Login", state.installation.start_at_login)
        commands.bind({Command.INSTALL_COMMAND: self._ask_to_install})
        state.sharing.changed.connect(self._show_sharing)
        state.installation.changed.connect(self._show_login)
        for source in (state.this_mac, state.installation):
            source.failed.connect(self._report)
        self._show_sharing()
        self._show_login()

    def populate_limits(self, menu: QMenu) -> None:
        if node := self._this_mac.node:
            for size in (None, *self._this_mac.limits):
                choose = partial(self._this_mac.limit_memory, size)
                checked = size == node.settings.memory_limit_bytes
                add_item(menu, limit_title(size), choose, checked=checked)
            menu.addSeparator()
            add_item(menu, "Other…", self._ask_for_limit)

    def _ask_for_limit(self) -> None:
        ask_text(
            self._dialog_parent(),
            "Limit Memory on This Mac",
            "The most that models may take, such as 24 GB.",
            "Set Limit",
            lambda text: self._this_mac.limit_memory(parse_bytes(text) if text else None),
        )

    def _switch(self, text: str, on_toggle: Callable[[bool], object]) -> QAction:
        action = QAction(text, self, checkable=True, menuRole=QAction.MenuRole.NoRole)
        action.triggered.connect(lambda: on_toggle(action.isChecked()))
        return action

    def _set_paused(self, paused: bool) -> None:
        if node := self._this_mac.node:
            (self._sharing.free if paused else self._sharing.share)(node.name)

    def _ask_to_install(self) -> None:
        installation, link = self._installation, self._installation.command
        detail = f"This makes {link.path}, a link to this app. It keeps working after upgrades."
        if installation.command_needs_password:
            lines = "\n".join(map(shlex.join, link.commands))
            detail += f" macOS will ask for a password, to run:\n\n{lines}"
        action = "Install", partial(installation.install_command, self._confirm_command)
        ask(self._dialog_parent(), "Install the thunderloom command?", detail, action)

    def _confirm_command(self) -> None:
        detail = "Open a terminal, and try: thunderloom status"
        Sheet(self._dialog_parent(), "The command is installed", detail, close_caption="OK").open()

    def _report(self, problems: Problems) -> None:
        show_problems(self._dialog_parent(), problems)

    def _show_sharing(self) -> None:
        node = self._this_mac.node
        is_leaving = bool(node and node.name in self._sharing.freeing)
        self.pause.setChecked(is_leaving or bool(node and node.settings.paused))
        self.pause.setEnabled(node is not None and not is_leaving)

    def _show_login(self) -> None:
        login = self._installation.login
        self.login.setChecked(bool(login and login.is_on))
        self.login.setEnabled(login is not None)


def limit_title(size_bytes: int | None) -> str:
    return format_bytes(size_bytes) if size_bytes else "No Limit"

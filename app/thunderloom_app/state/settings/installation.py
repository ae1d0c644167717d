"""This installed app: its login item, its `thunderloom` command, and whether it was upgraded."""

import asyncio
import sys
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.launch.command_link import CommandLink
from thunderloom.launch.login_item import LoginState, this_login_item
from thunderloom.launch.upgrade import await_replacement, own_origin
from thunderloom_app.state.background import BackgroundRunner, Problems, ignore


class Installation(QObject):
    changed = Signal()
    failed = Signal(object)

    def __init__(self, background: BackgroundRunner) -> None:
        super().__init__()
        self.login: LoginState | None = None  # None until it has been read
        self.command = CommandLink.in_folder()
        self.has_command = False
        self.is_replaced = False  # a new version is on disk, and this process is the old one
        self.origin = own_origin()
        self._background = background
        self._login_item = this_login_item()

    @property
    def command_needs_password(self) -> bool:
        return sys.platform == "darwin" and self.command.needs_administrator

    def start(self) -> None:
        self.refresh()
        replaced = partial(await_replacement, self.origin, may_prompt=True)
        self._background.run(replaced, self._note_replacement, ignore)

    def refresh(self) -> None:
        """Reread both: the CLI and System Settings can change them without notice."""
        self._background.on_disk(
            lambda: (self._login_item.read(), self.command.is_installed),
            self._show,
            self.failed.emit,
        )

    def start_at_login(self, wanted: bool) -> None:
        change = self._login_item.turn_on if wanted else self._login_item.turn_off
        self._background.on_disk(change, lambda _: self.refresh(), self._fail)

    def install_command(self, done: Callable[[], object]) -> None:
        async def install() -> None:
            if self.command_needs_password:
                await self.command.install_as_administrator()
            else:
                await asyncio.to_thread(self.command.install)

        def finish(_: None) -> None:
            self.refresh()
            done()

        self._background.run(install, finish, self._fail)

    def _show(self, found: tuple[LoginState, bool]) -> None:
        self.login, self.has_command = found
        self.changed.emit()

    def _fail(self, problems: Problems) -> None:
        self.refresh()
        self.failed.emit(problems)

    def _note_replacement(self, is_replaced: bool) -> None:
        self.is_replaced = is_replaced
        self.changed.emit()

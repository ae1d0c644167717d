"""Routes the commands that several screens implement to the screen that is in front."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu

from thunderloom_app.views.commands import Command, Commands, Submenu


class SharedCommands:
    def __init__(self, commands: Commands) -> None:
        self.commands = commands
        self._front: Scope | None = None
        self._claimed: set[Command | Submenu] = set()

    def bring_forward(self, scope: "Scope") -> None:
        self._front = scope
        self.refresh()

    def claim(self, item: Command | Submenu) -> None:
        if item not in self._claimed:
            self._claimed.add(item)
            if isinstance(item, Command):
                self.commands.bind({item: partial(self._run, item)})
            else:
                self.commands.fill({item: partial(self._write, item)})

    def refresh(self) -> None:
        """Disable the commands that the active screen does not implement or has disabled."""
        if front := self._front:
            for item in self._claimed:
                if isinstance(item, Command):
                    self.commands[item].setEnabled(front.enabled.get(item, False))
                else:
                    self.commands.submenu(item).setEnabled(item in front.writers)

    def _run(self, command: Command) -> None:
        if self._front:
            self._front.handlers[command]()

    def _write(self, submenu: Submenu, menu: QMenu) -> None:
        if self._front and (write := self._front.writers.get(submenu)):
            write(menu)


class Scope:
    """One screen's handlers for the shared commands. It has the same interface as `Commands`."""

    def __init__(self, shared: SharedCommands) -> None:
        self.handlers: dict[Command, Callable[[], object]] = {}
        self.writers: dict[Submenu, Callable[[QMenu], object]] = {}
        self.enabled: dict[Command, bool] = {}
        self.add_to = shared.commands.add_to
        self._shared = shared

    def __getitem__(self, command: Command) -> QAction:
        return self._shared.commands[command]

    def bind(self, handlers: dict[Command, Callable[[], object]]) -> None:
        self.handlers |= handlers
        self.enabled |= dict.fromkeys(handlers, True)
        for command in handlers:
            self._shared.claim(command)

    def fill(self, writers: dict[Submenu, Callable[[QMenu], object]]) -> None:
        self.writers |= writers
        for submenu in writers:
            self._shared.claim(submenu)

    def enable(self, conditions: dict[Command, object]) -> None:
        self.enabled |= {command: bool(condition) for command, condition in conditions.items()}
        self._shared.refresh()

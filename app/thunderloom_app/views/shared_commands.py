"""Routes the commands that several screens implement to the screen that is in front."""

from collections.abc import Callable
from functools import partial

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu

from thunderloom_app.views.commands import Command, Commands, Submenu


class SharedCommands:
    def __init__(self, commands: Commands) -> None:
        self.commands = commands
        self._active: CommandScope | None = None
        self._registered: set[Command | Submenu] = set()

    def activate(self, scope: "CommandScope") -> None:
        self._active = scope
        self.refresh()

    def register(self, item: Command | Submenu) -> None:
        if item not in self._registered:
            self._registered.add(item)
            if isinstance(item, Command):
                self.commands.bind({item: partial(self._run, item)})
            else:
                self.commands.bind_menus({item: partial(self._populate, item)})

    def refresh(self) -> None:
        """Disable the commands that the active screen does not implement or has disabled."""
        if active := self._active:
            for item in self._registered:
                if isinstance(item, Command):
                    self.commands[item].setEnabled(active.enabled.get(item, False))
                else:
                    self.commands.submenu(item).setEnabled(item in active.populators)

    def _run(self, command: Command) -> None:
        if self._active:
            self._active.handlers[command]()

    def _populate(self, submenu: Submenu, menu: QMenu) -> None:
        if self._active and (populate := self._active.populators.get(submenu)):
            populate(menu)


class CommandScope:
    """One screen's handlers for the shared commands. It has the same interface as `Commands`."""

    def __init__(self, shared: SharedCommands) -> None:
        self.handlers: dict[Command, Callable[[], object]] = {}
        self.populators: dict[Submenu, Callable[[QMenu], object]] = {}
        self.enabled: dict[Command, bool] = {}
        self.add_to = shared.commands.add_to
        self._shared = shared

    def __getitem__(self, command: Command) -> QAction:
        return self._shared.commands[command]

    def bind(self, handlers: dict[Command, Callable[[], object]]) -> None:
        self.handlers |= handlers
        self.enabled |= dict.fromkeys(handlers, True)
        for command in handlers:
            self._shared.register(command)

    def bind_menus(self, populators: dict[Submenu, Callable[[QMenu], object]]) -> None:
        self.populators |= populators
        for submenu in populators:
            self._shared.register(submenu)

    def enable(self, conditions: dict[Command, object]) -> None:
        self.enabled |= {command: bool(condition) for command, condition in conditions.items()}
        self._shared.refresh()

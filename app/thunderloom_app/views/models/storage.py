"""The Storage tab: each Mac's model store and free disk space, and the download settings."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.library import Shelf
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom_app.state.agent import Agent
from thunderloom_app.state.library import Library
from thunderloom_app.state.wording import counted, dotted
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_folder, ask_text
from thunderloom_app.views.controls.label import Label, Line
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.meter import Meter
from thunderloom_app.views.controls.roster import Roster
from thunderloom_app.views.controls.surfaces import Surface, card
from thunderloom_app.views.controls.switch import Switch
from thunderloom_app.views.models.questions import ask_for_token

_WHY_WHOLE = "On one Mac with room, so that layers can move and every file has a second copy."


class ShelfCard(Surface):
    def __init__(self, name: str, mover: Button) -> None:
        super().__init__("card", radius=10, edged=True)
        self.mover = mover
        self._use = Label(style="small", tone="muted")
        self._meter = Meter(f"Disk use on {name}")
        self._folder = Line(style="small", tone="muted")
        self._problem = Label(style="small", tone="danger", wrap=True).selectable()
        title = row(Line(name, "strong"), STRETCH, self._use)
        folder = row(self._folder, mover, grow=self._folder)
        lines = title, self._meter, folder, self._problem
        self.setLayout(column(*lines, gap=6, margins=(12, 10, 10, 8)))

    def present(self, shelf: Shelf) -> None:
        self._use.setText(_disk_use(shelf) if shelf.online else "Offline")
        self._folder.setText(shelf.folder or "Its models are listed when it is back.")
        self._problem.say(str(shelf.problem or ""))
        self.mover.setVisible(shelf.online and shelf.moving is None)
        self._meter.setVisible(shelf.free_bytes is not None)
        room = max(1, shelf.used_bytes + (shelf.free_bytes or 0))
        self._meter.show_fraction(shelf.used_bytes / room if shelf.moving is None else shelf.moving)


class Storage(QWidget):
    def __init__(self, library: Library, agent: Agent, commands: Commands) -> None:
        super().__init__()
        self._library = library
        self._agent = agent
        self._commands = commands
        self.shelves = Roster[str, ShelfCard](self._card, gap=10)
        self.keep_whole = Switch.of(commands[Command.KEEP_WHOLE])
        self._token = Line(style="small", tone="muted")
        self._enter = Button.of(commands[Command.HUB_TOKEN], "Add…", style="small")
        self._forget = Button.of(commands[Command.FORGET_TOKEN], "Forget", style="small")
        why = Label(_WHY_WHOLE, "small", "muted", wrap=True)
        whole = column(Label("Keep a whole copy of each deployed model"), why, gap=1)
        token = column(Label("Hugging Face token"), self._token, gap=1)
        lines = (
            row(whole, self.keep_whole, grow=whole),
            row(token, self._forget, self._enter, gap=6, grow=token),
        )
        settings = card(column(*lines, gap=10, margins=(12, 10, 10, 10)))
        self.setLayout(column(self.shelves, settings, STRETCH, gap=10))
        keep = commands[Command.KEEP_WHOLE]
        commands.bind(
            {
                Command.KEEP_WHOLE: lambda: library.keep_whole(keep.isChecked()),
                Command.HUB_TOKEN: partial(ask_for_token, self, library),
                Command.FORGET_TOKEN: partial(library.set_token, None),
            }
        )
        commands.fill({Submenu.MOVE_STORE: self._write_every_move})
        library.changed.connect(self._refresh)
        self._refresh()

    def _shelves(self) -> dict[str, Shelf]:
        inventory = self._library.inventory
        return {shelf.node: shelf for shelf in inventory.shelves} if inventory else {}

    def _is_this_mac(self, name: str) -> bool:
        return bool((node := self._agent.status.node(name)) and node.this_mac)

    def _card(self, name: str) -> ShelfCard:
        mover = Button("Move", name=f"Store on {name}", style="small")
        return ShelfCard(name, mover.pop_up(partial(self._write_moves, name)))

    def _write_every_move(self, menu: QMenu) -> None:
        for name, shelf in self._shelves().items():
            if shelf.online:
                add_heading(menu, name)
                self._write_moves(name, menu)

    def _write_moves(self, name: str, menu: QMenu) -> None:
        add_item(menu, "To Another Folder…", partial(self._ask_where, name))
        back = partial(self._library.move_store, name, None)
        item = add_item(menu, "Back to the Usual Folder", back)
        item.setEnabled(not self._shelves()[name].is_default_folder)

    def _ask_where(self, name: str) -> None:
        def move(folder: str) -> None:
            if not folder:
                raise ThunderloomError.of("input", "No folder is given.", "Type its whole path.")
            self._library.move_store(name, folder)

        if self._is_this_mac(name):
            ask_folder(self, "Choose a Folder for Models", move)
        else:
            detail = f"A folder on {name}, such as /Volumes/External/Models. Its models move there."
            ask_text(self, f"Move the Store on {name}", detail, "Move", move)

    def _refresh(self) -> None:
        shelves = self._shelves()
        self.shelves.follow(shelves)
        for name, shelf in shelves.items():
            self.shelves.rows[name].present(shelf)
        has_token = any(each.has_token for each in shelves.values() if self._is_this_mac(each.node))
        keeps_whole = any(shelf.keeps_whole for shelf in shelves.values() if shelf.online)
        self._commands[Command.KEEP_WHOLE].setChecked(keeps_whole)
        self._commands.enable(
            {
                Command.KEEP_WHOLE: shelves,
                Command.HUB_TOKEN: shelves,
                Command.FORGET_TOKEN: has_token,
            }
        )
        self._commands.submenu(Submenu.MOVE_STORE).setEnabled(bool(shelves))
        self._token.setText("Kept on this Mac" if has_token else "None. Gated models need one.")
        self._enter.set_caption("Replace…" if has_token else "Add…")
        self._forget.setVisible(has_token)


def _disk_use(shelf: Shelf) -> str:
    if shelf.moving is not None:
        return f"Moving: {shelf.moving:.0%}"
    count = len({model.source.ref for model in shelf.models if model.place == "store"})
    free = None if shelf.free_bytes is None else f"{format_bytes(shelf.free_bytes)} free"
    return dotted(counted(count, "model"), f"{format_bytes(shelf.used_bytes)} used", free)

"""The Storage tab: each Mac's model store and free disk space, and the download settings."""

from functools import partial

from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.inventory import NodeInventory
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.formatting import counted, join_with_dots
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_folder, ask_text
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.progress_bar import ProgressBar
from thunderloom_app.views.controls.surfaces import Surface, card
from thunderloom_app.views.controls.switch import Switch
from thunderloom_app.views.models.dialogs import ask_for_token, ask_to_prune

_COPIES_HINT = "On Macs with room, so that losing any one Mac loses no file."


class ModelStoreCard(Surface):
    def __init__(self, name: str, move_button: Button) -> None:
        super().__init__("card", radius=10, bordered=True)
        self.move_button = move_button
        self._usage = Label(style="small", tone="muted")
        self._meter = ProgressBar(f"Disk use on {name}")
        self._folder = ElidedLabel(style="small", tone="muted")
        self._problem = Label(style="small", tone="danger", wrap=True).selectable()
        title = row(ElidedLabel(name, "strong"), STRETCH, self._usage)
        folder = row(self._folder, move_button, grow=self._folder)
        lines = title, self._meter, folder, self._problem
        self.setLayout(column(*lines, gap=6, margins=(12, 10, 10, 8)))

    def present(self, store: NodeInventory) -> None:
        self._usage.setText(_disk_use(store) if store.online else "Offline")
        self._folder.setText(store.folder or "Its models are listed when it is back.")
        self._problem.set_message(str(store.problem or ""))
        self.move_button.setVisible(store.online and store.moving is None)
        self._meter.setVisible(store.free_bytes is not None)
        room = max(1, store.used_bytes + (store.free_bytes or 0))
        self._meter.show_fraction(store.used_bytes / room if store.moving is None else store.moving)


class StorageView(QWidget):
    def __init__(self, model_store: ModelStoreState, agent: AgentState, commands: Commands) -> None:
        super().__init__()
        self._model_store = model_store
        self._agent = agent
        self._commands = commands
        self.cards = KeyedList[str, ModelStoreCard](self._card, gap=10)
        self.keep_whole = Switch.from_action(commands[Command.KEEP_WHOLE])
        self._token = ElidedLabel(style="small", tone="muted")
        self._set_token = Button.from_action(commands[Command.HUB_TOKEN], "Add…", style="small")
        self._forget = Button.from_action(commands[Command.FORGET_TOKEN], "Forget", style="small")
        self.prune = Button.from_action(commands[Command.PRUNE], "Prune…", style="small")
        self._warning = Label(style="small", tone="warning", wrap=True).selectable()
        why = Label(_COPIES_HINT, "small", "muted", wrap=True)
        whole = column(Label("Keep a second copy of each running model"), why, gap=1)
        what = ElidedLabel("Spare copies and old revisions", "small", "muted")
        unused = column(Label("Unused files"), what, gap=1)
        token = column(Label("Hugging Face token"), self._token, gap=1)
        lines = (
            row(whole, self.keep_whole, grow=whole),
            self._warning,
            row(unused, self.prune, grow=unused),
            row(token, self._forget, self._set_token, gap=6, grow=token),
        )
        settings = card(column(*lines, gap=10, margins=(12, 10, 10, 10)))
        self.setLayout(column(self.cards, settings, STRETCH, gap=10))
        keep = commands[Command.KEEP_WHOLE]
        confirm_prune = partial(ask_to_prune, self, model_store)
        commands.bind(
            {
                Command.KEEP_WHOLE: lambda: model_store.keep_whole(keep.isChecked()),
                Command.PRUNE: partial(model_store.find_unused, confirm_prune),
                Command.HUB_TOKEN: partial(ask_for_token, self, model_store),
                Command.FORGET_TOKEN: partial(model_store.set_token, None),
            }
        )
        commands.bind_menus({Submenu.MOVE_STORE: self._populate_all_moves})
        model_store.changed.connect(self._refresh)
        agent.changed.connect(self._show_warnings)
        self._refresh()
        self._show_warnings()

    def _stores(self) -> dict[str, NodeInventory]:
        inventory = self._model_store.inventory
        return {store.node: store for store in inventory.shelves} if inventory else {}

    def _is_this_mac(self, name: str) -> bool:
        return bool((node := self._agent.status.node(name)) and node.this_mac)

    def _card(self, name: str) -> ModelStoreCard:
        move_button = Button("Move", name=f"Store on {name}", style="small")
        return ModelStoreCard(name, move_button.with_menu(partial(self._populate_moves, name)))

    def _populate_all_moves(self, menu: QMenu) -> None:
        for name, store in self._stores().items():
            if store.online:
                add_heading(menu, name)
                self._populate_moves(name, menu)

    def _populate_moves(self, name: str, menu: QMenu) -> None:
        add_item(menu, "To Another Folder…", partial(self._ask_for_folder, name))
        back = partial(self._model_store.move_store, name, None)
        item = add_item(menu, "Back to the Usual Folder", back)
        item.setEnabled(not self._stores()[name].is_default_folder)

    def _ask_for_folder(self, name: str) -> None:
        def move(folder: str) -> None:
            if not folder:
                raise ThunderloomError.of("input", "No folder is given.", "Type its whole path.")
            self._model_store.move_store(name, folder)

        if self._is_this_mac(name):
            ask_folder(self, "Choose a Folder for Models", move)
        else:
            detail = f"A folder on {name}, such as /Volumes/External/Models. Its models move there."
            ask_text(self, f"Move the Store on {name}", detail, "Move", move)

    def _show_warnings(self) -> None:
        self._warning.set_message("\n".join(map(str, self._agent.status.storage_warnings)))

    def _refresh(self) -> None:
        stores = self._stores()
        self.cards.set_items(stores)
        for name, store in stores.items():
            self.cards.rows[name].present(store)
        has_token = any(each.has_token for each in stores.values() if self._is_this_mac(each.node))
        keeps_whole = any(store.keeps_whole for store in stores.values() if store.online)
        self._commands[Command.KEEP_WHOLE].setChecked(keeps_whole)
        self._commands.enable(
            {
                Command.KEEP_WHOLE: stores,
                Command.PRUNE: stores,
                Command.HUB_TOKEN: stores,
                Command.FORGET_TOKEN: has_token,
            }
        )
        self._commands.submenu(Submenu.MOVE_STORE).setEnabled(bool(stores))
        self._token.setText("Kept on this Mac" if has_token else "None. Gated models need one.")
        self._set_token.set_caption("Replace…" if has_token else "Add…")
        self._forget.setVisible(has_token)


def _disk_use(store: NodeInventory) -> str:
    if store.moving is not None:
        return f"Moving: {store.moving:.0%}"
    count = len({model.source.ref for model in store.models if model.place == "store"})
    free = None if store.free_bytes is None else f"{format_bytes(store.free_bytes)} free"
    return join_with_dots(counted(count, "model"), f"{format_bytes(store.used_bytes)} used", free)

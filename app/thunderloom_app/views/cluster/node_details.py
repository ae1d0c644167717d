"""The card with the selected Mac's details and settings."""

from functools import partial
from typing import get_args

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.node import DEVICE_TITLES, DevicePin, Node
from thunderloom.domain.units import format_bytes, parse_bytes
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import ignore
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.state.cluster.tables import ROLE_TITLES, node_details
from thunderloom_app.views.cluster.advanced_settings import populate_advanced_settings
from thunderloom_app.views.cluster.free_mac import FreeButton
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask, ask_text, show_problems
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.surfaces import Surface


class NodeDetails(Surface):
    def __init__(self, agent: AgentState, sharing: MacSharing, commands: Commands) -> None:
        super().__init__("card", radius=10, bordered=True)
        self._agent = agent
        self._commands = commands
        self._node: Node | None = None
        self._name = ElidedLabel(style="strong")
        self._facts = KeyedList[tuple[str, str], QWidget](_fact, gap=4)
        self._device = Button(name="Device", style="small").with_menu(self._populate_devices)
        self._role = Button(name="Role", style="small").with_menu(self._populate_roles)
        self._limit = Button.from_action(
            commands[Command.MEMORY_LIMIT], "Limit Memory…", style="small"
        )
        unpair = Button.from_action(commands[Command.UNPAIR], "Unpair…", style="small")
        self._advanced = Button(kind="quiet", icon="sliders", name="Advanced settings")
        self._advanced.with_menu(self._populate_advanced)
        self.free = FreeButton(sharing, with_caption=True)
        heading = row(self._name, STRETCH, self.free, unpair, gap=6)
        settings = row(self._role, self._device, self._limit, self._advanced, STRETCH, gap=6)
        commands.bind_menus({Submenu.MAC_SETTINGS: self._populate_advanced})
        self.setLayout(column(heading, self._facts, settings, margins=(12, 10, 12, 12)))
        commands.bind(
            {Command.MEMORY_LIMIT: self._ask_for_limit, Command.UNPAIR: self._ask_to_unpair}
        )
        commands.bind_menus(
            {Submenu.ROLE: self._populate_roles, Submenu.DEVICE: self._populate_devices}
        )

    def present(self, node: Node | None) -> None:
        self._node = node
        self._commands.enable(
            {Command.MEMORY_LIMIT: node and node.online, Command.UNPAIR: node and not node.this_mac}
        )
        if node:
            limit = node.settings.memory_limit_bytes
            self._name.setText(f"{node.name} (this Mac)" if node.this_mac else node.name)
            self.free.present(node.name)
            self._role.set_caption(f"Role: {ROLE_TITLES[node.role_when_shared]}")
            self._role.setEnabled(node.online)
            self._device.set_caption(f"Device: {_device_pin_title(node.settings.device)}")
            self._device.setEnabled(node.online)
            self._advanced.setEnabled(node.online)
            self._limit.set_caption(f"Limit: {format_bytes(limit)}…" if limit else "Limit Memory…")
            self._facts.set_items(node_details(node, self._agent.status).items())

    def _populate_roles(self, menu: QMenu) -> None:
        if node := self._node:
            add_heading(menu, f"In automatic plans, {node.name} is")
            for role, title in ROLE_TITLES.items():
                choose = partial(self._configure, node, role=role)
                add_item(menu, title, choose, checked=role == node.role_when_shared)

    def _populate_devices(self, menu: QMenu) -> None:
        if node := self._node:
            add_heading(menu, f"From the next Apply, {node.name} uses")
            for pin in get_args(DevicePin):
                choose = partial(self._configure, node, device=pin)
                add_item(menu, _device_pin_title(pin), choose, checked=pin == node.settings.device)

    def _populate_advanced(self, menu: QMenu) -> None:
        if node := self._node:
            populate_advanced_settings(menu, self, node, partial(self._configure, node))

    def _configure(self, node: Node, **changes: object) -> None:
        settings = node.settings.model_copy(update=changes)
        self._agent.call(
            lambda client: client.configure(node.name, settings),
            ignore,
            partial(show_problems, self),
        )

    def _ask_for_limit(self) -> None:
        if node := self._node:
            limit = node.settings.memory_limit_bytes
            ask_text(
                self,
                f"Limit Memory on {node.name}",
                "The most that models may take, such as 24 GB. Leave it empty for no limit.",
                "Set Limit",
                lambda text: self._configure(
                    node, memory_limit_bytes=parse_bytes(text) if text else None
                ),
                format_bytes(limit) if limit else "",
            )

    def _ask_to_unpair(self) -> None:
        if node := self._node:

            def unpair() -> None:
                failed = partial(show_problems, self)
                self._agent.call(lambda client: client.unpair(node.name), ignore, failed)

            detail = "Its layers move to other Macs if they fit. Pairing again needs a new code."
            ask(self, f"Unpair {node.name}?", detail, ("Unpair", unpair))


def _device_pin_title(pin: DevicePin) -> str:
    return "Automatic" if pin == "auto" else DEVICE_TITLES[pin]


def _fact(fact: tuple[str, str]) -> QWidget:
    title, text = Label(fact[0], "small", "muted"), Label(fact[1], "small", wrap=True).selectable()
    title.setFixedWidth(66)
    title.setAlignment(Qt.AlignmentFlag.AlignTop)
    return as_widget(row(title, text, grow=text))

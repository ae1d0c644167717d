"""The welcome screen: this Mac, other Macs, and a first model."""

from functools import partial
from itertools import groupby
from typing import NamedTuple

from PySide6.QtCore import QSize, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QLabel, QMenu, QWidget

from thunderloom.domain.node import Node
from thunderloom.domain.units import GB, format_bytes
from thunderloom.models.catalogue import catalogue, find_variant, likely_to_fit, model_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.formatting import device_title, join_with_dots
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.views.cluster.pairing import PairingPanel
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import ElidedLabel, IconWidget, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.surfaces import card
from thunderloom_app.views.theme.painting import app_icon

_FIRST_DOWNLOAD_BYTES = 2 * GB
_NO_ROOM = "Too little memory is free for any model. Quit some apps, or add a Mac."
_WHY_NETWORK = (
    "macOS will ask whether Thunderloom may use your local network. It needs that only to "
    "find your other Macs and share the work with them."
)


class _ModelOption(NamedTuple):
    ref: str
    bytes: int
    note: str
    stored: bool


class FirstRunPage(QWidget):
    finished = Signal(object)  # the model to run, or None

    def __init__(self, agent: AgentState, model_store: ModelStoreState, login: QWidget) -> None:
        super().__init__()
        self._agent = agent
        self._model_store = model_store
        self._chosen: str | None = None
        self.login = login
        self.pairing = PairingPanel(agent)
        self.start = Button("Start Chatting", self._start, kind="primary")
        self.skip = Button("Choose a Model Later", lambda: self.finished.emit(None))
        self._name = ElidedLabel(style="strong")
        self._facts = Label(tone="muted", wrap=True)
        self.model = Button(icon="model", name="Model", style="strong").with_menu(
            self._populate_models
        )
        self._note = Label(tone="muted", wrap=True)

        icon = QLabel(pixmap=app_icon().pixmap(QSize(68, 68), self.devicePixelRatioF()))
        slogan = Label(
            "Run one language model across your Macs, or on this one alone.", tone="muted"
        )
        title = column(STRETCH, Label("Welcome to Thunderloom", "title"), slogan, STRETCH, gap=2)
        this_mac = _step_card("desktop", "This Mac", self._name, self._facts)
        model = _step_card(
            "model", "A model that fits", as_widget(row(self.model, STRETCH)), self._note
        )
        why = Label(_WHY_NETWORK, tone="muted", wrap=True)
        others = _step_card(
            "cluster", "Other Macs, if you have any", why, self.pairing, grow=self.pairing
        )
        left = as_widget(column(this_mac, model, gap=14))
        left.setFixedWidth(340)
        others.setFixedSize(520, 384)
        steps = row(left, others, gap=14)
        login_card = card(column(login, margins=(18, 12, 14, 12)))
        ending = row(STRETCH, self.skip, self.start)
        body = column(row(icon, title, STRETCH), steps, login_card, ending, gap=14)
        page = as_widget(column(STRETCH, row(STRETCH, body, STRETCH), STRETCH, margins=12))
        self.setLayout(column(scroll_area(page)))
        agent.changed.connect(self._refresh)
        model_store.changed.connect(self._refresh)

    def showEvent(self, _: QShowEvent) -> None:
        self.setFocus()
        self._refresh()

    def _online(self) -> list[Node]:
        return [node for node in self._agent.status.nodes if node.online and node.role != "never"]

    def _options(self) -> dict[str, _ModelOption]:
        """The models that are likely to fit, by reference, with the stored ones first."""
        free_bytes = sum(node.free_bytes() for node in self._online())
        options = {
            each.ref: _ModelOption(each.ref, each.total_bytes, f"Already on {each.where}.", True)
            for each in self._model_store.complete_models
        }
        for entry in catalogue():
            note = f"{entry.note}\n\nAbout {format_bytes(entry.about_bytes)} to download."
            options.setdefault(entry.ref, _ModelOption(entry.ref, entry.about_bytes, note, False))
        return {ref: each for ref, each in options.items() if likely_to_fit(each.bytes, free_bytes)}

    def _selected(self) -> _ModelOption | None:
        """The user's choice, or else the largest catalogue model that is stored or small.

        If any Mac may have to run on its CPU, the default is the smallest such model instead.
        """
        options = self._options()
        if self._chosen in options:
            return options[self._chosen]
        devices = [node.hardware.device if node.hardware else None for node in self._online()]
        has_gpus = all(choice and choice.device != "cpu" for choice in devices)
        known = (option for option in options.values() if find_variant(option.ref))
        quick = (
            option for option in known if option.stored or option.bytes <= _FIRST_DOWNLOAD_BYTES
        )
        return (max if has_gpus else min)(quick, key=lambda option: option.bytes, default=None)

    def _populate_models(self, menu: QMenu) -> None:
        options, current = self._options().values(), self._selected()
        for stored, group in groupby(options, lambda option: option.stored):
            add_heading(menu, "On your Macs" if stored else "To download")
            for option in group:
                choose = partial(self._choose, option.ref)
                add_item(menu, model_title(option.ref), choose, checked=option == current)

    def _choose(self, ref: str) -> None:
        self._chosen = ref
        self._refresh()

    def _start(self) -> None:
        if entry := self._selected():
            self.finished.emit(entry.ref)

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        status, entry = self._agent.status, self._selected()
        placeholder = "Not connected" if self._agent.phase == "lost" else "Looking at this Mac…"
        self._name.setText(status.this_mac.name if status.nodes else placeholder)
        self._facts.setText(_describe(status.this_mac) if status.nodes else "")
        self.model.setVisible(entry is not None)
        self.start.setEnabled(entry is not None)
        if entry:
            count = len(self._online())
            where = (
                "run on this Mac"
                if count == 1
                else f"use only as many of your {count} Macs as is fastest"
            )
            self.model.set_caption(model_title(entry.ref))
            self._note.setText(f"{entry.note}\nIt will {where}.")
        else:
            self._note.setText(_NO_ROOM if status.nodes else "It depends on this Mac's memory.")


def _step_card(icon: str, title: str, *content: QWidget, grow: QWidget | None = None) -> QWidget:
    heading = row(IconWidget(icon, "accent", 18), Label(title, "heading"), STRETCH)
    ending = () if grow else (STRETCH,)
    return card(column(heading, 2, *content, *ending, margins=18, grow=grow))


def _describe(node: Node) -> str:
    hardware = node.hardware
    facts = join_with_dots(hardware.chip, device_title(hardware.device)) if hardware else ""
    usable = f"{format_bytes(node.usable_bytes)} free for models. " if node.usable_bytes else ""
    return f"{facts}\n\n{usable}It works alone; more Macs let you run larger models.".strip()

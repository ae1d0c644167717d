"""Pairing with a Mac that Bonjour found or by its address, and this Mac's own pairing code."""

import textwrap
from functools import partial

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import Problems, ignore
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import Sheet, show_problems
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import ElidedLabel, IconWidget, Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.controls.text_field import TextField

_HELP = (
    "For another Mac to appear here, open Thunderloom on it, and join both to the same network "
    "or connect them by Thunderbolt. On each, allow Thunderloom in System Settings > Privacy & "
    "Security > Local Network."
)


class PairRow(QWidget):
    """Pairs with the nearby Mac `nearby_id`, or with a typed address if that is None."""

    def __init__(self, agent: AgentState, nearby_id: str | None) -> None:
        super().__init__()
        self._agent = agent
        self._nearby_id = nearby_id
        self.name = ElidedLabel()
        self.address = TextField("Address", "Address, as shown on that Mac")
        self.code = TextField("Pairing code", "Its code")
        self.code.setMaxLength(64)
        self.code.setFixedWidth(104)
        self.button = Button("Pair", self._pair)
        self.error = Label(style="small", tone="danger", wrap=True)
        identity = (
            row(IconWidget("desktop"), self.name, STRETCH) if nearby_id else row(self.address)
        )
        self.setLayout(
            column(row(identity, self.code, self.button, gap=6, grow=identity), self.error, gap=3)
        )
        self.code.returnPressed.connect(self.button.click)
        self.address.returnPressed.connect(self.code.setFocus)
        for field in (self.address, self.code):
            field.textChanged.connect(self._refresh)
        self._finish(())

    def _addresses(self) -> tuple[str, ...]:
        if self._nearby_id is None:
            return tuple(self.address.text().split()[:1])
        found = (mac.addresses for mac in self._agent.status.nearby if mac.id == self._nearby_id)
        return next(found, ())

    def _refresh(self) -> None:
        is_complete = bool(self.code.text().strip() and self._addresses())
        self.button.setEnabled(is_complete and not self.code.isReadOnly())

    def _pair(self) -> None:
        addresses, code = self._addresses(), self.code.text().strip()
        self.code.setReadOnly(True)
        self.button.set_caption("Pairing…")
        self._refresh()
        job = self._agent.call(
            lambda client: client.pair(addresses, code), lambda _: self._finish(()), self._finish
        )
        self.destroyed.connect(lambda: job.detach())

    def _finish(self, problems: Problems) -> None:
        self.error.set_message("\n".join(map(str, problems)))
        self.button.set_caption("Pair")
        self.code.setReadOnly(False)
        if problems:
            self.code.selectAll()
        else:
            self.address.clear()
            self.code.clear()
        self._refresh()


class PairingPanel(QWidget):
    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self._agent = agent
        self.nearby = KeyedList[str, PairRow](partial(PairRow, agent))
        self.by_address = PairRow(agent, None)
        self.code = Label(style="title").selectable()
        self.code.setAccessibleDescription("This Mac's pairing code")
        self.show_code = Button("Show a Code", self._ask_for_code)
        self._paired = KeyedList[str, QWidget](_paired_row)
        self._help = Label(_HELP, "small", "muted", wrap=True)
        self._own_address = Label(style="small", tone="muted", wrap=True).selectable()

        found = scroll_area(as_widget(column(self._paired, self.nearby, self._help, STRETCH)))
        found.setMinimumHeight(96)
        labels = column(
            Label("Or type this Mac's code on the other one", "caption"), self._own_address, gap=2
        )
        own = row(labels, self.code, self.show_code, margins=(12, 10, 12, 10), grow=labels)
        self.setLayout(
            column(
                *(Label("Macs nearby", "caption"), found, 4),
                *(Label("Add by address", "caption"), self.by_address, 8),
                Surface("well", own, radius=8, bordered=True),
                gap=6,
                margins=(0, 6, 0, 0),
                grow=found,
            )
        )
        agent.changed.connect(self._refresh)

    def showEvent(self, _: QShowEvent) -> None:
        self._refresh()

    def _ask_for_code(self) -> None:
        self._agent.call(
            lambda client: client.new_code(), ignore, partial(show_problems, self.window())
        )

    def _refresh(self) -> None:
        if not self.isVisible():
            return
        status, connected = self._agent.status, self._agent.phase == "connected"
        self.setEnabled(connected)
        found = [mac.id for mac in status.nearby]
        # New Macs go last, so that no row moves while a code is typed into it.
        self.nearby.set_items([*(known for known in self.nearby.rows if known in found), *found])
        names = [mac.name for mac in status.nearby]
        for mac in status.nearby:
            where = mac.addresses[:1] if names.count(mac.name) > 1 else ()
            self.nearby.rows[mac.id].name.setText(join_with_dots(mac.name, *where))
        self._paired.set_items(node.name for node in status.nodes if not node.this_mac)
        placeholder = "Starting…" if self._agent.phase == "starting" else "Not connected"
        self._help.set_message(None if status.nearby else _HELP if connected else placeholder)
        self.code.set_message(" ".join(textwrap.wrap(status.pairing_code or "", 3)))
        self.show_code.setVisible(status.pairing_code is None)
        address = status.this_mac.address if status.nodes else None
        self._own_address.set_message(address and f"This Mac's address is {address}.")


def open_pairing(parent: QWidget, agent: AgentState) -> None:
    detail = "Each Mac shows its code under Add a Mac. Pair with one to join its whole cluster."
    body = column(PairingPanel(agent))
    sheet = Sheet(parent, "Add a Mac", detail, body, close_caption="Done", width=500)
    sheet.resize(sheet.width(), 460)
    sheet.open()


def _paired_row(name: str) -> QWidget:
    return as_widget(
        row(IconWidget("check", "good"), ElidedLabel(name), STRETCH, Label("Paired", tone="good"))
    )

"""The sidebar, which lists the screens, the Macs and the deployed models."""

from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QPointF, QRectF, QSize, Signal
from PySide6.QtGui import QColor, QPaintEvent
from PySide6.QtWidgets import QSizePolicy

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.cluster.tables import node_condition
from thunderloom_app.state.formatting import deployment_state, join_with_dots
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.state.settings.api import ApiController
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label, plain_tooltip
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, scroll_area
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.theme.colours import Tone, colours, faded, mac_colour
from thunderloom_app.views.theme.painting import RIGHT, Canvas, focus_ring

_WIDTH_PX = 176
_STATE_ICONS: dict[str, tuple[str, Tone]] = {
    "loading": ("history", "accent"),
    "ready": ("model", "good"),
    "changing": ("history", "accent"),
    "recovering": ("refresh", "warning"),
    "waiting": ("pause", "warning"),
    "failed": ("error", "danger"),
}


class SidebarRow(Button):
    def __init__(
        self, caption: str, on_click: Callable[[], object], icon: str | None = None
    ) -> None:
        super().__init__(caption, on_click, icon=icon)
        self.current = False
        self.note = ""
        self.tone: Tone = "accent"
        self.dot: QColor | None = None
        self.dimmed = False
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def sizeHint(self) -> QSize:
        return super().sizeHint() + QSize(0, 2)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, area = colours(), QRectF(self.rect())
        centre = QPointF(16, area.center().y())
        shade = 0.1 if self.current or self.isDown() else 0.04 if self.underMouse() else 0
        with Canvas(self) as canvas:
            canvas.box(area, 6, faded(theme.text, shade), focus_ring(self))
            if self.dot:
                canvas.dot(centre, self.dot, hollow=self.dimmed)
            elif self.icon_name:
                canvas.icon(self.icon_name, centre, theme.for_tone(self.tone))
            area.adjust(31, 0, -6, 0)
            area.setWidth(area.width() - canvas.text(area, self.note, theme.muted, "small", RIGHT))
            canvas.text(area, self.caption, theme.muted if self.dimmed else theme.text)


class Sidebar(Surface):
    mac_chosen = Signal(str)
    model_chosen = Signal(str)

    def __init__(
        self,
        agent: AgentState,
        api: ApiController,
        model_store: ModelStoreState,
        commands: Commands,
    ) -> None:
        super().__init__("sidebar")
        self._agent = agent
        self._api = api
        self._model_store = model_store
        self.screens = {
            command: SidebarRow(commands[command].text(), commands[command].trigger, icon)
            for command, icon in (
                (Command.SHOW_PLACEMENT, "placement"),
                (Command.SHOW_CLUSTER, "cluster"),
                (Command.SHOW_MODELS, "download"),
                (Command.SHOW_PLANNER, "planner"),
                (Command.SHOW_API, "api"),
                (Command.SHOW_ACTIVITY, "activity"),
            )
        }
        self.macs = KeyedList[str, SidebarRow](
            lambda name: SidebarRow(name, partial(self.mac_chosen.emit, name)), gap=0
        )
        self.models = KeyedList[str, SidebarRow](
            lambda model: SidebarRow(model_title(model), partial(self.model_chosen.emit, model)),
            gap=0,
        )
        self.add_mac = SidebarRow("Add a Mac", commands[Command.ADD_MAC].trigger, "plus")
        self.add_mac.tone, self.add_mac.dimmed = "muted", True
        self._models_heading = _heading("Deployed")
        models = self._models_heading, self.models
        self._macs_heading = _heading("Macs")
        macs = self._macs_heading, self.macs, self.add_mac
        parts = *self.screens.values(), *macs, *models, STRETCH
        self.setLayout(column(scroll_area(as_widget(column(*parts, gap=1, margins=(8, 12, 8, 8))))))
        self.setFixedWidth(_WIDTH_PX)
        agent.changed.connect(self._refresh)
        api.changed.connect(self._refresh_api)
        model_store.changed.connect(self._refresh_downloads)
        self._refresh()

    def set_current(self, current: Command) -> None:
        for command, item in self.screens.items():
            item.current = command is current
        self.update()

    def _refresh_downloads(self) -> None:
        states, fraction = (
            {each.state for each in self._model_store.transfers},
            self._model_store.progress(),
        )
        note = "" if fraction is None else f"{int(100 * fraction)}%"
        note = "failed" if "failed" in states else "paused" if states == {"paused"} else note
        _annotate(self.screens[Command.SHOW_MODELS], note, join_with_dots("Models", note))

    def _refresh_api(self) -> None:
        state = self._api.state
        note = ("on" if state.urls else "failed") if state and state.settings.enabled else ""
        _annotate(self.screens[Command.SHOW_API], note, join_with_dots("API", note))

    def _refresh(self) -> None:
        status = self._agent.status
        self.macs.set_items(node.name for node in status.nodes)
        for node in status.nodes:
            item = self.macs.rows[node.name]
            item.dot, item.dimmed = mac_colour(status, node.name), not node.online
            note = node_condition(node)
            _annotate(item, note, join_with_dots(node.name, "This Mac" * node.this_mac, note))
        self.models.set_items(deployment.model for deployment in status.deployments)
        for deployment in status.deployments:
            item = self.models.rows[deployment.model]
            item.icon_name, item.tone = _STATE_ICONS[deployment.state]
            transports = deployment.transports if deployment.state != "failed" else ()
            note = "/".join(sorted({"RDMA" if each.fabric else "TCP" for each in transports}))
            state = deployment_state(deployment)
            _annotate(item, note, join_with_dots(item.caption, state, *map(str, transports)))
        self._models_heading.setVisible(bool(status.deployments))
        self.add_mac.setVisible(bool(status.nodes))
        self._macs_heading.setVisible(bool(status.nodes))
        count = len(status.nearby)
        _annotate(self.add_mac, f"{count} found" if count else "", f"{count or 'None'} nearby")


def _annotate(item: SidebarRow, note: str, description: str) -> None:
    if description != item.accessibleDescription():
        item.note = note
        item.setAccessibleDescription(description)
        item.setToolTip(plain_tooltip(description))
        item.update()


def _heading(text: str) -> Label:
    label = Label(text, "caption", "muted")
    label.setContentsMargins(8, 16, 0, 4)
    return label

"""The Cluster screen."""

from functools import partial

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QStackedWidget

from thunderloom.planner.network.paths import ordered_paths
from thunderloom.planner.setup.findings import setup_findings
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import Problems
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.state.cluster.tables import (
    LINK_HEADINGS,
    NODE_HEADINGS,
    link_cells,
    node_cells,
)
from thunderloom_app.views.cluster.cabling import CablingView
from thunderloom_app.views.cluster.free_mac import bind_free_commands
from thunderloom_app.views.cluster.node_details import NodeDetails
from thunderloom_app.views.cluster.pairing import open_pairing
from thunderloom_app.views.cluster.setup_sheet import SetupSheet
from thunderloom_app.views.cluster.table import CardTable
from thunderloom_app.views.cluster.trusted_network import populate_trusted_network
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import show_problems
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.theme.colours import mac_colour

_ALL_LINKS_UP_TO = 12  # with more links, only the selected Mac's are listed


class ClusterPage(QStackedWidget):
    def __init__(self, agent: AgentState, sharing: MacSharing, commands: Commands) -> None:
        super().__init__()
        self._agent = agent
        self._commands = commands
        self._selected: str | None = None
        self._measuring = False
        self._warnings = NoticeList()
        self.cabling = CablingView(commands)
        self.macs = CardTable("Macs", NODE_HEADINGS, selectable=True)
        self.details = NodeDetails(agent, sharing, commands)
        self.links = CardTable("Links", LINK_HEADINGS, selectable=False)
        self._links_title = Label(style="strong")
        self._no_links = Label(tone="muted", wrap=True)
        self._measure = Button.from_action(
            commands[Command.MEASURE_LINKS], "Measure Again", style="small"
        )
        trust_menu = partial(populate_trusted_network, self, agent)
        self.trust = Button("Trusted Network", style="small").with_menu(trust_menu)
        self._set_up = Button.from_action(commands[Command.SET_UP], "Set Up…")
        self._empty = EmptyState("cluster")

        add = Button.from_action(commands[Command.ADD_MAC], "Add a Mac…")
        heading = row(Label("Cluster", "heading"), STRETCH, self._set_up, add)
        links_heading = row(
            self._links_title, STRETCH, self.trust, self._measure, margins=(0, 6, 0, 0)
        )
        macs = heading, self._warnings, self.cabling, self.macs, self.details
        links = links_heading, self.links, self._no_links
        content = as_widget(column(*macs, *links, STRETCH, gap=10, margins=(16, 12, 16, 16)))
        self._content = scroll_area(content)
        self.addWidget(self._empty)
        self.addWidget(self._content)

        commands.bind(
            {
                Command.ADD_MAC: lambda: open_pairing(self, agent),
                Command.SET_UP: lambda: SetupSheet(self, agent).open(),
                Command.MEASURE_LINKS: self._remeasure,
            }
        )
        commands.bind_menus({Submenu.TRUSTED_NETWORK: trust_menu})
        bind_free_commands(self, sharing, commands)
        self.cabling.diagram.picked.connect(self.select)
        self.macs.picked.connect(lambda index: self.select(agent.status.nodes[index].name))
        agent.changed.connect(self._refresh)
        self._refresh()

    def select(self, name: str) -> None:
        if name != self._selected:
            self._selected = name
            self._refresh()

    def showEvent(self, _: QShowEvent) -> None:
        self._refresh()

    def _remeasure(self) -> None:
        self._measuring = True
        self._agent.call(
            lambda client: client.measure_links(), lambda _: self._measured(()), self._measured
        )
        self._refresh()

    def _measured(self, problems: Problems) -> None:
        self._measuring = False
        self._refresh()
        if problems:
            show_problems(self, problems)

    def _refresh(self) -> None:
        status = self._agent.status
        node = status.node(self._selected or "") or (status.this_mac if status.nodes else None)
        has_peers = sum(node.online for node in status.nodes) > 1
        self._commands.enable(
            {Command.ADD_MAC: node, Command.MEASURE_LINKS: has_peers and not self._measuring}
        )
        self._commands.enable({Command.SET_UP: node})
        self.details.present(node)
        self.setCurrentWidget(self._content if node else self._empty)
        if node is None:
            starting = self._agent.phase == "starting"
            self._empty.set_message(
                "Starting…" if starting else "Not connected", "Your Macs appear here."
            )
        elif self.isVisible():
            self._selected = node.name
            count = len(setup_findings(status.nodes))
            self._set_up.set_caption(f"Set Up ({count})…" if count else "Set Up…")
            self._warnings.set_items(
                Notice.from_problem(problem, "warning") for problem in status.warnings
            )
            self.cabling.present(status, node.name)
            dots = [mac_colour(status, each.name) for each in status.nodes]
            self.macs.present([node_cells(each, status) for each in status.nodes], dots)
            self.macs.pick(status.nodes.index(node))
            self._show_links(node.name, has_peers)

    def _show_links(self, selected: str, has_peers: bool) -> None:
        status = self._agent.status
        is_all = len(status.paths) <= _ALL_LINKS_UP_TO
        links = [link for link in ordered_paths(status) if is_all or link.source == selected]
        dots = [mac_colour(status, link.source) for link in links]
        self.links.present([link_cells(link, status) for link in links], dots)
        self.links.setVisible(bool(links))
        self._links_title.setText("Links" if is_all else f"Links from {selected}")
        self._measure.set_caption("Measuring…" if self._measuring else "Measure Again")
        reason = "Not measured yet." if has_peers else "No other Mac is online."
        self._no_links.set_message(None if links else reason)

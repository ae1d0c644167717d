"""The cluster diagram, with a switch between the present and the advised cabling."""

from PySide6.QtWidgets import QWidget

from thunderloom.domain.status import Status
from thunderloom.planner.network.cabling import recommend_cabling
from thunderloom.planner.network.topology import recognise_topology
from thunderloom_app.state.cluster.cluster_map import current_map, recommended_map
from thunderloom_app.views.cluster.topology import TopologyView
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.controls.segmented_control import SegmentedControl


class CablingView(QWidget):
    def __init__(self, commands: Commands) -> None:
        super().__init__()
        self.diagram = TopologyView()
        self._commands = commands
        self._status = Status()
        self._selected: str | None = None
        self._is_advised = SegmentedControl("Cabling", {False: "Present", True: "Advised"}, False)
        self._title = Label(style="strong", wrap=True)
        self._notes = Label(style="small", tone="muted", wrap=True).selectable()
        heading = row(self._title, self._is_advised, grow=self._title)
        self.setLayout(column(heading, self.diagram, self._notes, gap=6))
        self._is_advised.changed.connect(self._refresh)
        commands.bind({Command.ADVISE_CABLING: self._toggle})

    def present(self, status: Status, selected: str | None) -> None:
        self._status, self._selected = status, selected
        self._refresh()

    def _toggle(self) -> None:
        self._commands[Command.SHOW_CLUSTER].trigger()
        self._is_advised.choose(not self._is_advised.value)

    def _refresh(self) -> None:
        status = self._status
        cabling, topology = recommend_cabling(status), recognise_topology(status)
        self._is_advised.setVisible(cabling is not None)
        if cabling and self._is_advised.value:
            self._title.setText(cabling.verdict)
            self._notes.set_message(" ".join(cabling.notes) or None)
            self.diagram.present(status, recommended_map(status, cabling), self._selected)
        else:
            self._title.setText(str(topology))
            self._notes.set_message(None)
            self.diagram.present(status, current_map(status, topology), self._selected)

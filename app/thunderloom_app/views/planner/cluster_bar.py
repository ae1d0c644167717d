"""The bar that edits the simulated cluster: its Macs, link type and topology."""

from functools import partial
from itertools import groupby

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu

from thunderloom.domain.cluster_file import ClusterFile, TopologyKind
from thunderloom.domain.node import MAX_NODES
from thunderloom.domain.units import format_bytes
from thunderloom.models.planner_inputs.presets import (
    chip_presets,
    cluster_presets,
    find_link_preset,
    link_presets,
)
from thunderloom_app.state.formatting import counted, join_with_dots
from thunderloom_app.state.planner.planner import PlannerState
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_open_path, ask_save_path
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.layouts import STRETCH, row
from thunderloom_app.views.controls.menu_items import add_heading, add_item
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.shared_commands import CommandScope

_TOPOLOGIES: dict[TopologyKind, tuple[str, str]] = {
    "mesh": ("Mesh", "A cable between every two Macs."),
    "ring": ("Ring", "Each Mac has a cable to the next, and the last to the first."),
    "star": ("Star", "Around a switch, or with Thunderbolt around the first Mac."),
    "chain": ("Daisy chain", "A ring without its closing cable."),
}
_FILE_KINDS = {"json": "Cluster file"}


class ClusterBar(Surface):
    def __init__(self, planner: PlannerState, commands: CommandScope) -> None:
        super().__init__("card")
        self._planner = planner
        self._macs = planner.macs
        self._commands = commands
        self.cluster = Button(icon="cluster", name="Cluster").with_menu(self._populate_sources)
        self.add = Button("Add", kind="quiet", icon="plus").with_menu(self._populate_chips)
        self.remove = Button("Remove", kind="quiet").with_menu(self._populate_removals)
        self.link = Button(name="Link").with_menu(self._populate_links)
        self.topology = Button(name="Topology").with_menu(self._populate_topologies)
        parts = self.cluster, self.add, self.remove, STRETCH, self.link, self.topology
        self.setLayout(row(*parts, gap=6, margins=(16, 10, 16, 10)))
        commands.bind(
            {
                Command.OPEN_CLUSTER: self._open,
                Command.SAVE_CLUSTER: self._save,
                Command.RAISE_GPU_LIMIT: self._toggle_limits,
            }
        )
        commands.bind_menus(
            {
                Submenu.READY_MADE: self._populate_presets,
                Submenu.ADD_SIMULATED: self._populate_chips,
                Submenu.REMOVE_SIMULATED: self._populate_removals,
                Submenu.LINK: self._populate_links,
                Submenu.TOPOLOGY: self._populate_topologies,
            }
        )
        self._macs.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        cluster, count = self._macs.cluster, len(self._macs.status.nodes)
        link = find_link_preset(cluster.link) if cluster else None
        self.cluster.set_caption(_title(cluster) if cluster else "My Macs")
        self.link.set_caption(link.title if link else "Links as measured")
        self.topology.set_caption(_TOPOLOGIES[cluster.topology][0] if cluster else "As cabled")
        for button in (self.remove, self.link, self.topology):
            button.setEnabled(count > 1)
        self._commands.enable({Command.SAVE_CLUSTER: count, Command.RAISE_GPU_LIMIT: count})
        self._commands[Command.RAISE_GPU_LIMIT].setChecked(self._macs.has_raised_limits)

    def _populate_sources(self, menu: QMenu) -> None:
        self._populate_presets(menu)
        self._commands.add_to(menu, Command.RAISE_GPU_LIMIT)
        menu.addSeparator()
        add_item(menu, self._commands[Command.OPEN_CLUSTER].text(), self._open)
        save = self._commands[Command.SAVE_CLUSTER]
        add_item(menu, save.text(), self._save).setEnabled(save.isEnabled())

    def _populate_presets(self, menu: QMenu) -> None:
        macs = self._macs
        add_item(menu, "My Macs", partial(macs.use, None), checked=macs.cluster is None)
        menu.addSeparator()
        for preset in cluster_presets():
            use, is_shown = partial(macs.use, preset.cluster), preset.cluster == macs.cluster
            add_item(menu, preset.title, use, checked=is_shown).setToolTip(
                plain_tooltip(preset.note)
            )

    def _populate_chips(self, menu: QMenu) -> None:
        if len(self._macs.status.nodes) >= MAX_NODES:
            add_heading(menu, f"A Cluster Has at Most {MAX_NODES} Macs")
            return
        for stale in menu.findChildren(QMenu):
            stale.deleteLater()
        for family, chips in groupby(chip_presets(), key=lambda chip: chip.family):
            sizes = menu.addMenu(family)
            sizes.menuAction().setMenuRole(QAction.MenuRole.NoRole)
            for chip in chips:
                add_heading(sizes, f"{chip.gpu_cores}-core GPU, {chip.bandwidth_gb_per_s} GB/s")
                for memory_gb in chip.memory_gb:
                    add_item(sizes, f"{memory_gb} GB", partial(self._macs.add, chip, memory_gb))

    def _populate_removals(self, menu: QMenu) -> None:
        nodes = self._macs.status.nodes
        if len(nodes) < 2:
            add_heading(menu, "No Mac Can Be Removed")
            return
        for node in nodes:
            hardware = node.hardware
            facts = (hardware.chip, format_bytes(hardware.memory_bytes)) if hardware else ()
            add_item(menu, join_with_dots(node.name, *facts), partial(self._macs.remove, node.name))

    def _populate_links(self, menu: QMenu) -> None:
        for link in link_presets():
            use = partial(self._macs.set_link, link.name)
            item = add_item(menu, link.title, use, checked=link.title == self.link.caption)
            item.setToolTip(plain_tooltip(link.note))
            item.setEnabled(self.link.isEnabled())

    def _populate_topologies(self, menu: QMenu) -> None:
        for topology, (title, note) in _TOPOLOGIES.items():
            use = partial(self._macs.set_topology, topology)
            item = add_item(menu, title, use, checked=title == self.topology.caption)
            item.setToolTip(plain_tooltip(note))
            item.setEnabled(self.topology.isEnabled())

    def _toggle_limits(self) -> None:
        self._macs.raise_limits(not self._macs.has_raised_limits)

    def _open(self) -> None:
        ask_open_path(self, "Open a Cluster File", _FILE_KINDS, self._planner.open_cluster)

    def _save(self) -> None:
        ask_save_path(self, "cluster.json", _FILE_KINDS, self._planner.save_cluster)


def _title(cluster: ClusterFile) -> str:
    titles = (preset.title for preset in cluster_presets() if preset.cluster == cluster)
    memory_gb = sum(node.memory_gb for node in cluster.nodes)
    return next(titles, f"{counted(len(cluster.nodes), 'Mac')} with {memory_gb:,.0f} GB")

"""The Cluster and Activity screens, on two real agents."""

import zipfile

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QAbstractButton, QFileDialog, QWidget

from tests.app.driving import answer_sheet, choose, click, press, sheet, until, visible_text
from tests.support.wiring import both_ways, mac, status_of
from thunderloom.domain.node import Network
from thunderloom.domain.units import MB
from thunderloom.protocol.home import Home
from thunderloom_app.state.cluster.tables import LINK_HEADINGS
from thunderloom_app.state.formatting import UNKNOWN
from thunderloom_app.views.cluster import trusted_network
from thunderloom_app.views.cluster.pairing import PairingPanel
from thunderloom_app.views.commands import Command, Submenu


def test_activity_is_filtered_and_diagnostics_are_exported(window, tmp_path):
    page = window.activity
    window.commands[Command.SHOW_ACTIVITY].trigger()
    until(lambda: "mini was paired" in visible_text(page))
    page.field.setText("PAIRED mini")
    assert [event.title for event in page.events.rows] == ["mini was paired"]
    press(page, "Problems")
    assert "No event matches" in visible_text(page)

    click(page.export)
    window.findChild(QFileDialog).fileSelected.emit(str(archive := tmp_path / "report.zip"))
    until(lambda: zipfile.is_zipfile(archive))
    assert any("mini" in name for name in zipfile.ZipFile(archive).namelist())


def test_every_command_is_in_a_menu_and_every_button_has_a_name(window):
    in_menus = {item for menu in window.menuBar().actions() for item in menu.menu().actions()}
    assert all(window.commands[command] in in_menus for command in Command)
    assert len(Command) == len(Command.__members__)
    own = [b for b in window.findChildren(QAbstractButton) if "thunderloom" in type(b).__module__]
    assert all(map(QWidget.accessibleName, own))
    assert window.minimumSizeHint().width() <= 1100
    assert window.minimumSizeHint().height() <= 700


def test_a_macs_device_and_memory_are_set_from_its_details(window):
    agent = window.state.agent
    click(window.sidebar.macs.rows["mini"])
    until(lambda: window.cluster.links.rowCount() == 3)
    assert "MLX" in visible_text(window.cluster.details)
    choose(window, Submenu.DEVICE, "CPU")
    until(lambda: agent.status.node("mini").settings.device == "cpu")
    window.commands[Command.MEMORY_LIMIT].trigger()
    assert "is not a size" in visible_text(answer_sheet(window, "plenty"))
    answer_sheet(window, "700 MB")
    until(lambda: agent.status.node("mini").settings.memory_limit_bytes == 700 * MB)
    assert agent.status.node("mini").settings.device == "cpu"
    choose(window, Submenu.ROLE, "Never")
    until(lambda: agent.status.node("mini").role == "never")
    choose(window, Submenu.ROLE, "Dedicated")
    until(lambda: agent.status.node("mini").role == "dedicated")


def test_a_network_is_trusted_on_every_mac_only_after_a_warning(window, monkeypatch):
    def marks():
        return {node.settings.trusted_network for node in window.state.agent.status.nodes}

    lan = Network(addresses="10.0.0.0/24", kind="ethernet")
    monkeypatch.setattr(trusted_network, "trustable_networks", lambda _: [lan])  # not loopback
    choose(window, Submenu.TRUSTED_NETWORK, "10.0.0.0/24 (Ethernet)…")
    assert "could read or change" in visible_text(sheet(window))
    assert marks() == {None}
    press(sheet(window), "Trust")
    until(lambda: marks() == {lan})
    choose(window, Submenu.TRUSTED_NETWORK, "Thunderbolt Cables Only")
    until(lambda: marks() == {None})


def test_measuring_again_times_mlxs_all_reduce(window):
    def all_reduce():
        return window.cluster.links.item(1, LINK_HEADINGS.index("All-reduce")).text()

    click(window.sidebar.macs.rows["mini"])
    until(lambda: window.cluster.links.rowCount() == 3)
    assert all_reduce() == UNKNOWN
    press(window.cluster, "Measure Again")
    until(lambda: all_reduce().endswith(" ms"))


def test_the_recommended_cabling_is_drawn_in_place_of_the_current_one(window):
    click(window.sidebar.macs.rows["mini"])
    view, cables = window.cluster.cabling, "ab bc cd"
    macs = [mac(name, cables, ports=2, generation=4) for name in "abcd"]
    view.present(status_of(macs, both_ways(cables)), "a")
    assert "A daisy chain of 4 Macs" in visible_text(view)
    window.commands[Command.ADVISE_CABLING].trigger()
    assert "A ring of 4 cables" in visible_text(view)
    assert "RDMA" not in visible_text(view)
    missing = [wire.ends for wire in view.diagram.map.edges if wire.kind == "missing"]
    assert missing == [{"a", "d"}]
    assert not view.grab().isNull()


def test_a_mac_is_unpaired_and_added_again_by_address(window, open_window, cluster):
    agent = window.state.agent
    there = open_window(Home(cluster.path.with_name("mini")))
    click(window.sidebar.macs.rows["mini"])
    press(window.cluster, "Unpair…")
    press(sheet(window), "Unpair")
    until(lambda: agent.status.node("mini") is None and len(there.state.agent.status.nodes) == 1)

    click(there.sidebar.add_mac)
    shown = sheet(there).findChild(PairingPanel)
    if shown.show_code.isVisible():
        click(shown.show_code)
    click(window.sidebar.add_mac)
    typed = sheet(window).findChild(PairingPanel).by_address
    typed.address.setText(there.state.agent.status.this_mac.address)
    typed.code.setText(until(shown.code.text))
    QTest.keyClick(typed.code, Qt.Key.Key_Return)
    until(lambda: "mini\nPaired" in visible_text(sheet(window)))

"""The set-up assistant, on fake Macs."""

import pytest

from tests.app.driving import choose, press, sheet, until, visible_text
from tests.support.fake_mac_cluster import agents_on, macs, mesh
from thunderloom_app.views.commands import Command, Submenu


@pytest.fixture
def on_macs(tmp_path, open_window):
    group = mesh(macs(2), cables=2)
    group[1].rdma = False
    with agents_on(group, tmp_path) as (home, _):
        window = open_window(home)
        window.show_screen(Command.SHOW_CLUSTER)
        yield window, group
        window.state.close()


def test_a_change_is_shown_made_on_a_click_and_undone(on_macs):
    window, (here, there) = on_macs
    press(window.cluster, "Set Up (3)…")
    assistant = sheet(window)
    until(lambda: assistant.setup.phase is None)
    for shown in ("loop of cables", "sudo /sbin/ifconfig", "Assistant on B", "rdma_ctl enable"):
        assert shown in visible_text(assistant)
    assert here.prompts == []

    here.refuses = "prompt"
    press(assistant, "Run These Commands…")
    until(lambda: "The prompt was cancelled." in visible_text(assistant))
    here.refuses = None
    press(assistant, "Run These Commands…")
    until(lambda: "Changes made to this Mac" in visible_text(assistant))
    press(assistant, "Undo…")
    until(lambda: "Changes made to this Mac" not in visible_text(assistant))
    assert (here.bridge_up, there.prompts) == (True, [])


def test_fast_synchronisation_is_turned_on_only_after_its_warning(on_macs):
    window, _ = on_macs
    agent = window.state.agent
    choose(window, Submenu.MAC_SETTINGS, "Use RDMA")
    until(lambda: agent.status.this_mac.settings.rdma == "off")
    choose(window, Submenu.MAC_SETTINGS, "Fast Synchronisation")
    assert "lock the GPU" in visible_text(sheet(window))
    assert not agent.status.this_mac.settings.fast_sync
    press(sheet(window), "Turn On")
    until(lambda: agent.status.this_mac.settings.fast_sync)

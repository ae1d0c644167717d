"""The Planner, in a window whose agent never starts."""

import json

import pytest
from PySide6.QtCore import QPointF
from PySide6.QtWidgets import QApplication

from tests.app.driving import (
    MouseDrag,
    choose,
    click,
    drag_layers,
    layer_point,
    menu_item,
    press,
    until,
    visible_text,
)
from tests.support.specs import make_node
from thunderloom.domain.node import Hardware, Load, NodeSettings
from thunderloom.domain.plan import Plan
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB
from thunderloom.planner.memory_model.footprint import Footprint
from thunderloom.protocol.home import Home
from thunderloom_app.state.placement.mac_summary import summarise_mac
from thunderloom_app.views.commands import Command, Submenu

PAIR = {
    "nodes": [
        {"name": "fast", "chip": "M3 Ultra", "memory_gb": 96},
        {"name": "slow", "chip": "M4 Pro", "memory_gb": 64},
    ],
    "link": "ethernet1",
}
HALVES = "fast:0-39,slow:40-79"


@pytest.fixture
def open_planner(open_window, tmp_path):
    def open_on(**remembered):
        if remembered:
            (tmp_path / "planner.json").write_text(json.dumps(remembered))
        window = open_window(Home(tmp_path), connect=False)
        window.commands[Command.SHOW_PLANNER].trigger()
        return window

    return open_on


@pytest.fixture
def window(open_planner):
    window = open_planner(cluster=PAIR, model="llama-3.1-70b", bits="4", plan=HALVES)
    until(window.planner.placement.board.isVisible)
    return window


def settled(window):
    plan_draft = window.state.planner.plan_draft
    return until(lambda: not plan_draft.search.pending and plan_draft.placement)


def plan(window):
    return str(window.state.planner.plan_draft.placement.plan)


def decode(window):
    return float(window.planner.prediction_panel.figures["Decode"].text().split()[0])


def test_a_model_and_its_bits_give_a_fit_a_speed_and_its_basis(open_planner):
    window = open_planner(cluster=PAIR, bits="16")
    assert "No model yet" in visible_text(window.planner)
    choose(window, Submenu.MODEL, "Llama 3.1 70B")
    assert "Reading Llama 3.1 70B" in visible_text(window.planner)
    settled(window)
    assert "does not fit" in visible_text(window.planner.placement.toolbar).lower()
    choose(window, Submenu.BITS, "4-bit")
    assert str(settled(window).plan) == "fast:0-79"
    assert f"about {decode(window):g} tok/s, fits" in visible_text(window.planner)
    assert "An estimate from presets" in visible_text(window.planner.prediction_panel)
    assert "One Mac is fastest" in visible_text(window.planner.prediction_panel)


def test_the_speed_follows_a_drag_before_the_drop(window):
    before = decode(window)
    strip, y = window.planner.placement.board.strip, layer_point(window.planner, 0).y()
    start, end = (QPointF(strip.strip_geometry().x(cut), y) for cut in (40, 70))
    pointer = MouseDrag(strip, start).move(strip, end)
    assert decode(window) > before
    assert f"from {before:g} tok/s now" in visible_text(window.planner.placement.board.drag)
    assert "would fit" in visible_text(window.planner.placement.toolbar)
    assert plan(window) == HALVES
    pointer.release()
    assert plan(window) == "fast:0-69,slow:70-79"


def test_pins_hold_against_drags_and_auto_place_until_undone(window):
    editor, commands = window.state.planner.editor, window.commands
    editor.select(0, range(70, 80))
    commands[Command.PIN].trigger()
    assert "pinned: 70–79" in window.planner.placement.board.strip.accessibleDescription()
    drag_layers(window.planner, range(60, 80), "fast").release()
    assert "Layers 70–79 must stay on slow" in visible_text(window.planner)
    commands[Command.AUTO_PLACE].trigger()
    until(lambda: plan(window) == "fast:0-69,slow:70-79")
    commands[Command.UNPIN].trigger()
    assert not editor.plan_draft.placement.config.pins
    commands[Command.UNDO].trigger()
    assert len(editor.plan_draft.placement.config.pins) == 10


def test_an_edit_during_the_search_overrides_its_result(window):
    choose(window, Submenu.GOAL, "Most throughput")
    window.state.planner.plan_draft.edit(Plan.parse("slow:0-79"))
    assert str(settled(window).plan) == "slow:0-79"


def test_the_longest_context_is_offered_and_a_runner_up_can_be_picked(window):
    choose(window, Submenu.GOAL, "Longest context")
    press(window.planner, "Use 128K Context")
    placement = settled(window)
    assert (placement.config.workload.context_tokens, placement.problems) == (131072, ())
    *_, (runner_up, row) = window.planner.prediction_panel.ranked.plans.rows.items()
    click(row)
    window.commands[Command.COPY_PLAN].trigger()
    assert QApplication.clipboard().text() == str(runner_up) != str(placement.plan)


def test_commands_act_on_the_board_that_is_showing(window):
    commands = window.commands
    choose(window, Submenu.REMOVE, "slow")
    assert commands[Command.UNDO].isEnabled()
    assert not commands[Command.APPLY].isEnabled()
    commands[Command.SHOW_PLACEMENT].trigger()
    assert not commands[Command.UNDO].isEnabled()
    assert not commands[Command.OPEN_CLUSTER].isEnabled()
    commands[Command.SHOW_PLANNER].trigger()
    commands[Command.UNDO].trigger()
    assert plan(window) == HALVES


def test_changing_links_keeps_the_plan_and_changing_macs_replaces_it(window):
    before = window.state.planner.plan_draft.placement.prediction.first_token_ms
    choose(window, Submenu.LINK, "Thunderbolt 4")
    assert plan(window) == HALVES
    assert window.state.planner.plan_draft.placement.prediction.first_token_ms < before
    choose(window, Submenu.REMOVE_SIMULATED, "fast")
    assert str(settled(window).plan) == "slow:0-79"
    sizes = menu_item(window.commands.submenu(Submenu.ADD_SIMULATED), "M3 Ultra").menu()
    menu_item(sizes, "512 GB").trigger()
    assert str(settled(window).plan) == "mac1:0-79"


def test_a_saved_cluster_opens_again_and_a_bad_file_changes_nothing(window, tmp_path):
    planner, path = window.state.planner, tmp_path / "cluster.json"
    pair = planner.macs.cluster
    planner.save_cluster(path)
    choose(window, Submenu.REMOVE_SIMULATED, "slow")
    until(lambda: path.exists() and path.read_text())
    planner.open_cluster(path)
    until(lambda: planner.macs.cluster == pair)
    path.write_text(json.dumps({"nodes": [{"name": "a", "chip": "Z80", "memory_gb": 1}]}))
    planner.open_cluster(path)
    until(lambda: "'Z80', has no preset" in visible_text(window.planner))
    assert planner.macs.cluster == pair


def test_everything_is_remembered(window, open_planner):
    editor = window.state.planner.editor
    choose(window, Submenu.TOPOLOGY, "Ring")
    choose(window, Submenu.CONTEXT, "4,096")
    editor.select(0, range(3))
    editor.pin()
    window.state.close()
    later = open_planner().state.planner
    assert until(lambda: later.plan_draft.placement).config == editor.plan_draft.placement.config
    assert later.macs.cluster.topology == "ring"


def test_a_model_that_cannot_be_read_says_so(open_planner, tmp_path):
    window = open_planner(cluster=PAIR, model=str(tmp_path))
    until(lambda: "config.json" in visible_text(window.planner.placement.empty))


def test_my_macs_wait_for_the_agent_and_give_no_number_for_an_unknown_chip(window):
    choose(window, Submenu.READY_MADE, "My Macs")
    assert "No Macs to plan for" in visible_text(window.planner)
    window.state.agent.status = Status(nodes=(make_node("linux", this_mac=True),))
    window.state.agent.changed.emit()
    assert settled(window).prediction is None
    assert "tok/s" not in visible_text(window.planner)
    window.state.planner.macs.set_link("wifi")
    assert "linux's chip has no preset" in visible_text(window.planner)


def test_my_macs_become_presets_when_changed(window):
    hardware = Hardware(chip="Apple M2 Ultra", memory_bytes=192 * GB, os="macOS 26.2")
    studio = make_node("Studio", 170, hardware=hardware, this_mac=True)
    window.state.agent.status = Status(nodes=(studio,))
    macs = window.state.planner.macs
    macs.use(None)
    macs.set_link("wifi")
    assert [(node.chip, node.usable_gb) for node in macs.cluster.nodes] == [("M2 Ultra", 170)]


def test_a_card_shows_the_macs_role_and_the_memory_of_other_apps():
    load, settings = Load(available_bytes=44 * GB), NodeSettings(role="if-needed")
    node = make_node("book", 64, load=load, settings=settings)
    summary = summarise_mac(node, Status(), Plan.parse("book:0-9"), Footprint(), None, {})
    assert "Used only if needed" in summary.description
    assert "Other apps 20 GB\n44 GB free" in summary.description

"""Editing a six-layer model's plan on two real agents."""

import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtTest import QTest

from tests.app.driving import (
    MouseDrag,
    answer_sheet,
    choose,
    click,
    drag_layers,
    layer_point,
    menu_item,
    press,
    send_message,
    sheet,
    until,
    visible_text,
)
from thunderloom.domain.deployment import Workload
from thunderloom.domain.history import PlanMeasurement
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem
from thunderloom.domain.sampling import Sampling
from thunderloom.domain.tuning import Compression, Tuning
from thunderloom.planner.history import conditions_of
from thunderloom.planner.search import Strategy
from thunderloom_app.state.background import ignore
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.views.commands import Command, Submenu

HALVES = "Studio:0-2,mini:3-5"


@pytest.fixture
def board(window, tiny_model):
    plan_draft = window.state.plan_draft
    plan_draft.choose(str(tiny_model))
    until(lambda: plan_draft.placement and not plan_draft.search.pending)
    plan_draft.edit(Plan.parse(HALVES))
    return until(lambda: window.placement.board.isVisible() and window.placement.board)


def plan(window):
    return str(window.state.plan_draft.placement.plan)


def test_a_drag_shows_its_outcome_before_the_drop_and_can_be_undone(window, board):
    mini = board.grid.cards["mini"]
    before = mini.summary.footprint.weight_bytes
    pointer = drag_layers(window, range(1, 3), "mini")
    assert "Move 1–2 to mini\nFits." in visible_text(board.drag)
    assert mini.summary.footprint.weight_bytes > before
    assert plan(window) == HALVES
    pointer.release()
    assert plan(window) == "Studio:0-0,mini:1-5"
    window.commands[Command.UNDO].trigger()
    assert plan(window) == HALVES
    window.commands[Command.REDO].trigger()
    assert plan(window) == "Studio:0-0,mini:1-5"


def test_escape_or_a_drop_elsewhere_changes_nothing(window, board):
    pointer = drag_layers(window, range(1, 3), "mini")
    QTest.keyClick(board.drag, Qt.Key.Key_Escape)
    pointer.move(board.grid.cards["mini"], QPointF(30, 30)).release()
    drag_layers(window, range(1, 3), "mini").move(window.chat, QPointF(50, 200)).release()
    assert plan(window) == HALVES
    assert not board.drag.isVisible()


def test_a_boundary_follows_the_mouse(window, board):
    lanes, y = board.strip.strip_geometry(), layer_point(window, 0).y()
    MouseDrag(board.strip, QPointF(lanes.x(3), y)).move(board.strip, QPointF(9999, y)).release()
    assert plan(window) == "Studio:0-4,mini:5-5"


def test_a_cards_layers_can_be_dragged_to_another_card(window, board):
    studio, mini = board.grid.cards.values()
    MouseDrag(mini, mini.zone("move").center()).move(studio, studio.zone("move").center()).release()
    assert plan(window) == "Studio:0-5"


def test_a_drop_that_breaks_the_ring_gives_the_nearest_plan_as_previewed(window, board):
    pointer = drag_layers(window, range(3), "mini", "share")
    assert "0–5 on Studio + mini" in visible_text(board.drag)
    pointer.release()
    assert plan(window) == "Studio+mini*3:0-5"


def test_the_keyboard_and_menus_do_what_drags_do(window, board):
    QTest.keyClick(board.strip, Qt.Key.Key_Right)
    QTest.keyClick(board.strip, Qt.Key.Key_Right)
    QTest.keyClick(board.strip, Qt.Key.Key_Right, Qt.KeyboardModifier.ShiftModifier)
    choose(window, Submenu.MOVE, "mini")
    assert plan(window) == "Studio:0-0,mini:1-5"
    window.commands[Command.NEXT_STAGE].trigger()
    window.commands[Command.BOUNDARY_RIGHT].trigger()
    assert plan(window) == "Studio:0-1,mini:2-5"
    choose(window, Submenu.REMOVE, "mini")
    window.commands[Command.SELECT_LAYERS].trigger()
    assert "They run from 0 to 5." in visible_text(answer_sheet(window, "2-6"))
    answer_sheet(window, "0-5")
    choose(window, Submenu.SHARE, "mini")
    window.commands[Command.SET_SHARES].trigger()
    answer_sheet(window, "6 : 2")
    assert plan(window) == "Studio*3+mini:0-5"


def test_an_unavailable_strategy_says_why(window, board):
    segments = window.placement.toolbar.strategies.segments
    click(segments[Strategy.HYBRID])
    until(lambda: "at least 3 Macs" in visible_text(window.placement.notices))
    click(segments[Strategy.COPIES])
    until(lambda: ";" in plan(window))
    assert not window.placement.notices.isVisible()


def test_an_unknown_speed_shows_an_offer_to_measure_instead_of_a_number(window, board):
    toolbar, profiles = window.placement.toolbar, window.state.profiles
    assert toolbar.verdict.text() == "Fits"
    window.commands[Command.PREDICTED_SPEED].trigger()
    assert "unknown until these are measured: Studio, mini" in visible_text(sheet(window))
    press(sheet(window), "Done")
    toolbar.measure.click()
    assert profiles.model == window.state.plan_draft.model
    assert not toolbar.measure.isEnabled()
    press(window.placement, "Cancel")
    until(lambda: toolbar.measure.isEnabled())


def test_the_goal_of_auto_place_is_explained_and_remembered(window, board, open_window, cluster):
    choose(window, Submenu.GOAL, "Most throughput")
    placed = until(lambda: window.state.editor.auto_place.placed)
    assert placed.reason in visible_text(window.placement.notices)
    window.state.close()
    assert open_window(cluster).state.plan_draft.goal == "throughput"


def test_a_plan_with_a_problem_shows_the_fix_and_cannot_be_applied(window, board):
    window.state.plan_draft.edit(
        Plan.parse("Studio:0-2,iMac:3-5"), Workload(context_tokens=1 << 24)
    )
    problems = window.state.plan_draft.placement.problems
    until(
        lambda: all(problem.fix in visible_text(window.placement.notices) for problem in problems)
    )
    assert len(problems) > 1
    assert not window.placement.toolbar.apply.isEnabled()


def test_a_model_that_cannot_be_read_says_so(window, tmp_path):
    window.state.plan_draft.choose(str(tmp_path / "nothing"))
    problems = until(lambda: window.state.plan_draft.model_problems)
    assert problems[0].cause in visible_text(window.placement.empty)


def test_a_fallback_to_the_cpu_is_asked_about_and_then_allowed(window, board):
    deployments = window.state.deployments
    slow = Problem(code="slow_device", cause="mini would use its CPU.", fix="Allow it.")
    deployments.needs_consent.emit(window.state.plan_draft.placement.request, (slow,))
    assert slow.cause in visible_text(sheet(window))
    press(sheet(window), "Run on the CPU")
    until(lambda: deployments.live)
    click(window.placement.toolbar.stop)
    until(lambda: not deployments.all)


def test_a_saved_plan_survives_reopening_the_window(window, board, open_window, cluster):
    window.commands[Command.SAVE_PLAN].trigger()
    answer_sheet(window, "Halves")
    window.state.close()
    later = open_window(cluster)
    until(lambda: later.state.plan_draft.placement)
    assert plan(later) != HALVES
    choose(later, Submenu.SAVED_PLANS, "Halves")
    assert plan(later) == HALVES


def test_layers_shared_by_mouse_run_with_the_dragged_shares(window, board):
    state = window.state
    drag_layers(window, range(3, 6), "Studio").release()
    drag_layers(window, range(6), "mini", "share").release()
    assert plan(window) == "Studio+mini:0-5"
    bar = until(lambda: board.share_bars.rows.get((0, 0)))
    left, middle, right = bar.edges(next(state.plan_draft.placement.plan.stages))
    MouseDrag(bar, QPointF(middle, 12)).move(
        bar, QPointF(left + (right - left) * 2 / 3, 12)
    ).release()
    assert plan(window) == "Studio*2+mini:0-5"

    click(window.placement.toolbar.apply)
    state.conversation.configure(ChatSettings(sampling=Sampling(temperature=0, max_tokens=5)))
    send_message(window, "Hello")
    until(lambda: state.metrics.timeline and len(state.metrics.timeline.series.tokens) == 5)
    studio, mini, _, _ = until(lambda: window.plots.latency.bars)
    assert list(studio.floors) == list(mini.floors), "members work at once, so are not stacked"

    until(lambda: not state.deployments.all[0].is_answering)
    click(window.placement.toolbar.stop)
    until(lambda: not state.deployments.all)
    assert plan(window) == "Studio*2+mini:0-5"


def tune(window, **choices):
    """Open Advanced and pick from its menus."""
    click(window.placement.toolbar.advanced)
    form = sheet(window)
    for key, text in choices.items():
        menu_item(form.lines[key].control.menu(), text).trigger()
    return form


def test_advanced_settings_are_one_undoable_edit_that_apply_would_send(window, board):
    plan_draft = window.state.plan_draft
    form = tune(window, schedule="Interleaved", kind="Top-k")
    assert "loses information" in visible_text(form)
    form.lines["depth"].control.setText("0")
    press(form, "Save")
    assert "Depth should be greater than or equal to 1" in visible_text(form)
    form.lines["depth"].control.setText(" 3 ")
    press(form, "Save")
    tuning = Tuning(schedule="interleaved", depth=3, compression=Compression(kind="top-k"))
    assert (plan_draft.placement.request.tuning, plan_draft.placement.problems) == (tuning, ())
    assert plan(window) == "Studio:0-0,mini:1-1,Studio:2-3,mini:4-5"

    form = tune(window)
    press(form, "Restore Defaults")
    press(form, "Save")
    assert plan_draft.placement.request.tuning == Tuning()
    plan_draft.undo()
    plan_draft.undo()
    assert (plan(window), plan_draft.placement.request.tuning) == (HALVES, Tuning())

    plan_draft.edit(Plan.parse("mini:0-5"))
    form = tune(window)
    assert "no link between stages" in visible_text(form)
    assert not menu_item(form.lines["schedule"].control.menu(), "Interleaved").isEnabled()


def test_a_draft_model_shows_on_the_last_mac_or_says_why_not(window, board, tiny_model):
    plan_draft, mini = window.state.plan_draft, board.grid.cards["mini"]
    before = mini.summary.footprint.weight_bytes
    plan_draft.tune(Tuning(speculation="model", draft_model=str(tiny_model)))
    until(
        lambda: (
            mini.summary.footprint.weight_bytes == before + plan_draft.placement.spec.weight_bytes
        )
    )
    plan_draft.tune(Tuning(speculation="model", draft_model="/nowhere/small"))
    until(lambda: "The draft model cannot be used" in visible_text(window.placement))
    assert not window.commands[Command.APPLY].isEnabled()


def test_a_measured_plan_is_compared_put_on_the_board_and_forgotten(window, board):
    draft = window.state.plan_draft
    measured = PlanMeasurement(
        model=draft.model,
        fingerprint=draft.spec.fingerprint,
        plan="mini:0-5",
        workload=Workload(context_tokens=512),
        measured_s=0,
        conditions=conditions_of(window.state.agent.status),
        decode_tokens_per_second=12.5,
        context_tokens=50,
    )
    window.state.agent.call(lambda client: client.record_measurement(measured), ignore, ignore)
    window.commands[Command.COMPARE].trigger()
    press(window.compare, "mini alone")
    assert (plan(window), draft.placement.config.workload.context_tokens) == ("mini:0-5", 512)
    window.commands[Command.FORGET_MEASUREMENTS].trigger()
    press(sheet(window), "Forget")
    until(lambda: "No plan has run" in visible_text(window.compare))

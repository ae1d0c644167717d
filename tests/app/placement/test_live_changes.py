"""The window while a deployment changes plan or waits for a Mac, on two real agents."""

import os
import signal

import pytest

from tests.app.driving import choose, click, press, send_message, sheet, until, visible_text
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.plan import Plan
from thunderloom.domain.sampling import Sampling
from thunderloom_app.state.chat.chat import ChatSettings
from thunderloom_app.views.cluster.free_mac import FreeButton
from thunderloom_app.views.commands import Command, Submenu

HALVES, MOVED = Plan.parse("mini:0-2,Studio:3-5"), Plan.parse("mini:0-1,Studio:2-5")
ENDLESS = ChatSettings(sampling=Sampling(temperature=0, min_tokens=8000, max_tokens=8000))


@pytest.fixture
def state(window, tiny_model):
    """The app's state, with the model running on a fixed device. Tests share the deployment."""
    state = window.state
    if not state.deployments.live:
        state.deployments.deploy(DeployRequest(model=str(tiny_model), plan=HALVES, device="cpu"))
    state.plan_draft.choose(str(tiny_model))
    until(lambda: state.conversation.can_send and state.plan_draft.is_applied)
    state.conversation.configure(ENDLESS)
    return state


def runs(state, plan):
    running = state.deployments.active
    return (running.state, running.plan) == ("ready", plan)


def reply_continues(state):
    before = state.conversation.chat.turns[-1]
    until(lambda: state.conversation.chat.turns[-1].completion_tokens > before.completion_tokens)
    assert state.conversation.chat.turns[-1].text.startswith(before.text)


def test_a_reply_continues_through_apply_and_through_a_change_that_fails(window, state):
    send_message(window, "Go on")
    state.plan_draft.edit(MOVED)
    click(window.placement.toolbar.apply)
    until(lambda: runs(state, MOVED))
    assert state.deployments.active.device == "cpu"
    reply_continues(state)

    old = {None, *(worker.pid for worker in state.deployments.active.workers)}
    state.plan_draft.edit(failing := Plan.parse("Studio:0-5"))
    click(window.placement.toolbar.apply)
    (pid,) = until(lambda: {worker.pid for worker in state.deployments.active.workers} - old)
    os.kill(pid, signal.SIGKILL)
    until(lambda: "the old one is back" in visible_text(window.placement.notices))
    assert "was killed" in visible_text(window.placement.notices)
    assert runs(state, MOVED)
    assert state.plan_draft.placement.plan == failing
    reply_continues(state)


def test_a_reply_waits_for_freed_macs_and_a_returning_mac_is_offered(window, state):
    send_message(window, "Go on")
    reply_continues(state)
    applied = state.deployments.active.plan
    click(window.placement.board.grid.cards["mini"].findChild(FreeButton))
    press(sheet(window), "Free")
    until(lambda: state.deployments.active.plan.nodes == ("Studio",) and not state.sharing.freeing)
    assert window.sidebar.macs.rows["mini"].note == "freed"

    window.commands[Command.FREE_MAC].trigger()
    press(sheet(window), "Free")
    until(lambda: "does not fit without Studio" in visible_text(sheet(window)))
    press(sheet(window), "Free Anyway")
    until(lambda: "does not fit without" in visible_text(window.chat.transcript))
    until(lambda: state.deployments.active.state == "waiting")
    press(window.placement.notices, "Share Studio Again")
    reply_continues(state)

    choose(window, Submenu.SHARING, "Share mini Again")
    until(lambda: "mini is back" in visible_text(window.notices))
    window.commands[Command.USE_IMPROVEMENTS].trigger()
    until(lambda: state.deployments.active.plan == applied)
    assert not window.notices.items
    assert state.preferences.value.improvements == "use"

"""Offers caused by a battery or a missing file, on a fake status."""

import pytest

from tests.app.driving import press, until, visible_text
from tests.support.specs import make_node
from thunderloom.domain.deployment import Deployment, PlanOffer, Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem
from thunderloom.domain.status import Status
from thunderloom.protocol.home import Home
from thunderloom_app.views.controls.button import Button


@pytest.fixture
def window(open_window):
    return open_window(Home.default(), connect=False)


def show(window, *deployments, **laptop):
    nodes = make_node("Studio", 64).model_copy(update={"this_mac": True})
    other = make_node("MacBook", 16).model_copy(update=laptop)
    window.state.agent.status = Status(nodes=(nodes, other), deployments=deployments)
    window.state.agent.changed.emit()


def test_a_declined_offer_to_free_a_mac_returns_only_with_a_new_reason(window):
    show(window, reason_to_free="battery")
    until(lambda: "MacBook holds layers, and runs on its battery" in visible_text(window.notices))
    _, accept, dismiss = window.notices.findChildren(Button)
    assert accept.caption == "Free MacBook"
    dismiss.click()
    show(window, reason_to_free="battery")
    assert not window.notices.items
    show(window)
    show(window, reason_to_free="battery")
    assert window.notices.items


def test_the_internet_is_used_only_once_a_person_agrees(window, monkeypatch):
    asked, rest = [], Plan.parse("Studio:0-5")
    monkeypatch.setattr(window.state.deployments, "deploy", asked.append)
    missing = Problem(code="internet", cause="Only Hugging Face has 2 files.", fix="")
    waiting = Deployment(
        id="d",
        epoch=2,
        model="org/model",
        plan=rest,
        workload=Workload(context_tokens=512),
        coordinator="Studio",
        state="waiting",
        workers=(),
        problems=[missing],
        offer=PlanOffer(plan=rest, reason=missing.cause),
    )
    show(window, waiting, online=False)
    until(lambda: missing.cause in visible_text(window.notices))
    assert "waits for MacBook" in visible_text(window.notices)
    assert not asked
    assert not window.state.conversation.can_send
    press(window.notices, "Use the Internet")
    assert [(request.plan, request.context_tokens) for request in asked] == [(rest, 512)]

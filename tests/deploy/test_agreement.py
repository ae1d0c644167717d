"""The Macs come to agree on what runs, whatever happened to them."""

import pytest

from tests.deploy.simulation import failures, plan_on
from thunderloom.deploy import agreement
from thunderloom.deploy.agreement import NodeView, agree
from thunderloom.domain.deployment import DeploymentSpec, Workload
from thunderloom.domain.record import DeploymentRecord

NAMED = {"id": "d", "model": "m", "coordinator": "a"}
SPEC = DeploymentSpec(epoch=1, plan=plan_on("abc"), workload=Workload(), **NAMED)
RECORD = DeploymentRecord(
    revision=1, author="a", applied=SPEC, nodes={n: n for n in "abc"}, **NAMED
)


@pytest.mark.parametrize("count", [200, pytest.param(10_000, marks=pytest.mark.sweep)])
@pytest.mark.timeout(1800)
def test_after_healing_there_is_one_deployment_or_none_as_last_asked(count):
    assert next(failures(range(count)), None) is None


@pytest.mark.parametrize(
    ("owner", "rule", "broken"),
    [
        (agreement, "calls_for", lambda *_: True),
        (DeploymentRecord, "order", property(lambda r: (r.term, r.coordinator, *r.command))),
    ],
    ids=["no fencing", "a term outranks a command"],
)
def test_the_simulation_notices_a_broken_rule(monkeypatch, owner, rule, broken):
    monkeypatch.setattr(owner, rule, broken)
    assert next(failures(range(200)), None)


@pytest.mark.parametrize(("follows_a", "stays"), [("ab", "a"), ("a", "c")])
def test_the_side_that_kept_more_of_the_plan_stays(follows_a, stays):
    rival = RECORD.next_term(coordinator="c")
    views = {n: NodeView(RECORD if n in follows_a else rival, is_serving=n != "b") for n in "abc"}
    assert agree("b", views) == views["b"].record, "a follower waits for its coordinator"
    for name in "abc" * 2:
        views[name] = NodeView(agree(name, views), views[name].is_serving)
    assert {view.record.coordinator for view in views.values()} == {stays}


def test_a_plan_follows_a_renamed_mac_and_never_passes_to_one_that_took_a_name():
    renamed = RECORD.with_names({"a": "studio", "b": "b", "newcomer": "c"})
    assert renamed.applied.plan.nodes == ("studio", "b", "c (removed)")
    assert renamed.nodes == {"studio": "a", "b": "b", "c (removed)": "c"}

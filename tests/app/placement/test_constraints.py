"""How edits to a plan are judged."""

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import SplitRules
from thunderloom.domain.node import Load
from thunderloom.domain.plan import Plan
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB, format_bytes
from thunderloom_app.state.placement.constraints import PlanConstraints

CURRENT = Plan.parse("big:0-24,small:25-29")
NODES = make_node("big", 64), make_node("small", 8), make_node("asleep", online=False)


def evaluate(plan, pins=None, **spec):
    constraints = PlanConstraints(
        make_spec(**spec), Status(nodes=NODES), Workload(), None, pins or {}
    )
    return constraints.evaluate_edit(CURRENT, Plan.parse(plan), constraints.problems(CURRENT))


def test_an_edit_that_needs_too_much_memory_is_allowed_and_shows_the_shortfall():
    outcome = evaluate("big:0-19,small:20-29")
    assert (outcome.verdict, str(outcome.plan)) == ("short", "big:0-19,small:20-29")
    shortfall = outcome.footprints["small"].total_bytes - 8 * GB
    assert outcome.explanation == f"small would be {format_bytes(shortfall)} short."


def test_a_drop_on_an_offline_mac_is_refused():
    outcome = evaluate("big:0-24,asleep:25-29")
    assert (outcome.verdict, outcome.plan) == ("refused", CURRENT)
    assert "asleep is offline" in outcome.explanation


def test_sharing_is_refused_for_a_model_that_cannot_be_shared():
    outcome = evaluate("big+small:0-24,small:25-29", splitting=SplitRules(shares="none"))
    assert outcome.verdict == "refused"
    assert "cannot share a layer" in outcome.explanation


def test_pinned_layers_cannot_be_moved():
    outcome = evaluate("big:0-27,small:28-29", pins=dict.fromkeys(range(26, 30), "small"))
    assert (outcome.verdict, outcome.plan) == ("refused", CURRENT)
    assert "Layers 26–27 must stay on small" in outcome.explanation


def test_only_a_real_change_in_free_memory_needs_another_search():
    def with_available(gigabytes):
        node = make_node("big", 64, load=Load(available_bytes=gigabytes * GB))
        return PlanConstraints(make_spec(), Status(nodes=(node,)), Workload(), None)

    assert with_available(50).is_close_to(with_available(49))
    assert not with_available(50).is_close_to(with_available(40))

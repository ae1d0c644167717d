"""What the interleaved schedule and a draft model ask of a plan."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import LayerSpec, SplitRules
from thunderloom.domain.plan import Plan
from thunderloom.domain.ring import Ring
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Tuning
from thunderloom.domain.units import GB, MB
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.memory_model.kv_budget import kv_costs
from thunderloom.planner.search import best_plans
from thunderloom.planner.validation import find_problems

INTERLEAVED = Workload(tuning=Tuning(schedule="interleaved"))
NODES = [make_node("a"), make_node("b"), make_node("c")]
DRAFT = make_spec(8, 512 * MB, vocab_size=32064, float32_growth=2)


def auto_plan(spec, nodes, workload):
    return best_plans(spec, Status(nodes=nodes), workload)[0].plan


@settings(max_examples=40)
@given(
    st.lists(st.integers(20, 64), min_size=2, max_size=4), st.sets(st.integers(1, 29), max_size=20)
)
def test_the_automatic_plan_has_two_laps_and_only_safe_cuts(sizes_gb, forbidden):
    spec = make_spec(layer_bytes=GB // 2, splitting=SplitRules(forbidden_cuts=forbidden))
    nodes = [make_node(f"n{at}", size) for at, size in enumerate(sizes_gb)]
    plan = auto_plan(spec, nodes, INTERLEAVED)
    assert len(Ring.of(plan.replicas[0]).laps) == 2
    assert find_problems(spec, plan, nodes, INTERLEAVED) == ()


def test_cuts_move_until_unequal_layers_fit():
    layers = (LayerSpec(weight_bytes=4 * GB),) * 4 + (LayerSpec(weight_bytes=GB),) * 16
    spec, nodes = (
        make_spec().model_copy(update={"layers": layers}),
        [make_node(n, 18) for n in "ab"],
    )
    assert find_problems(spec, auto_plan(spec, nodes, INTERLEAVED), nodes, INTERLEAVED) == ()


@pytest.mark.parametrize("plan", ["a:0-9,b:10-29", "a+b:0-19,c:20-29", "a:0-0,b:1-29;c:0-29"])
def test_a_plan_of_one_lap_is_refused_with_one_that_works(plan):
    (problem,) = find_problems(make_spec(), Plan.parse(plan), NODES, INTERLEAVED)
    offered = Plan.parse(re.search(r"Use (\S+), or", problem.fix)[1])
    assert offered.nodes == Plan.parse(plan).nodes
    assert find_problems(make_spec(), offered, NODES, INTERLEAVED) == ()


def test_one_stage_cannot_be_interleaved():
    (problem,) = find_problems(make_spec(), Plan.parse("a+b:0-29"), NODES, INTERLEAVED)
    assert "two or more stages" in problem.cause


def test_each_leader_holds_the_draft_model_outside_its_kv_budget():
    plan, plain, workload = Plan.parse("a:0-9,b:10-29;c:0-29"), make_spec(), Workload()
    spec = plain.drafted_by(DRAFT)
    before, after = footprints(plain, plan, workload), footprints(spec, plan, workload)
    assert after["a"] == before["a"]
    for leader in "bc":
        assert after[leader].weight_bytes == before[leader].weight_bytes + DRAFT.weight_bytes
        assert after[leader].working_bytes - before[leader].working_bytes >= 8 * 8192 * 4096
        growth = after[leader].widened(spec).weight_bytes - after[leader].weight_bytes
        assert growth == DRAFT.weight_bytes
    costs = (kv_costs(each, plan.replicas[1], workload).block for each in (plain, spec))
    assert len(set(costs)) == 1


@pytest.mark.parametrize("sizes_gb", [(21, 21), (40, 4)])
def test_the_automatic_plan_leaves_room_for_the_draft_model(sizes_gb):
    spec, nodes = make_spec().drafted_by(DRAFT), list(map(make_node, "ab", sizes_gb))
    assert find_problems(spec, auto_plan(spec, nodes, Workload()), nodes, Workload()) == ()


def test_a_draft_model_with_another_vocabulary_or_too_large_is_refused():
    spec = make_spec().drafted_by(make_spec(40, vocab_size=128256))
    foreign, short = find_problems(spec, Plan.parse("a:0-29"), NODES, Workload())
    assert "vocabularies differ" in foreign.cause
    assert "draft model" in short.fix

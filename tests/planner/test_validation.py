import pytest

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import AttentionSpec, SplitRules
from thunderloom.domain.plan import Plan
from thunderloom.domain.units import GB
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.validation import find_problems

NODES = [
    make_node("Studio"),
    make_node("mini", 16),
    make_node("Air", 16),
    make_node("Old", online=False),
]


def problems(plan, nodes=NODES, workload=None, replacing=None, **spec):
    found = find_problems(
        make_spec(**spec), Plan.parse(plan), nodes, workload or Workload(), replacing
    )
    return [str(problem) for problem in found]


@pytest.mark.parametrize(
    "plan",
    [
        "Studio:0-19,mini:20-29",
        "Studio*3+mini:0-29",
        "mini+Air:0-19,Studio:20-29",
        "Studio:0-9,mini:10-14,Studio:15-24,mini:25-29",
    ],
)
def test_a_sound_plan_has_no_problems(plan):
    assert problems(plan) == []


def test_every_problem_comes_at_once_with_its_fix():
    assert problems("Studio:2-9,studio:8-20,Old:21-30") == [
        "No node holds layers 0-1. Start Studio at layer 0.",
        "Both Studio and studio hold layers 8-9. Start studio at layer 10.",
        "Old is given layer 30, but model has only layers 0-29. End the plan at layer 29.",
        "No paired node is called studio. Did you mean Studio? Use one of Studio, mini, Air, Old, "
        "or pair it first.",
        "Old is offline. Wake it and open Thunderloom on it, or leave it out of the plan.",
    ]


@pytest.mark.parametrize(
    ("plan", "splitting", "message"),
    [
        ("Studio:0-20", {}, "End Studio at layer 29"),
        ("Studio:0-29;Studio:0-29", {}, "Studio is in 2 replicas"),
        ("Studio:0-9,mini:10-14,Air:15-19,mini:20-29", {}, "not a ring"),
        ("Studio+Studio:0-29", {}, "names a node twice"),
        ("Studio:0-19,mini:20-29", {"forbidden_cuts": range(18, 30)}, "Start it at layer 17"),
        ("Studio*3+mini:0-29", {"shares": "none"}, "cannot share a layer"),
        ("Studio*3+mini:0-29", {"shares": "equal", "equal_parts": 4}, "only into equal shares"),
        ("Studio+mini+Air:0-29", {"shares": "equal", "equal_parts": 4}, "Use 2 or 4 Macs"),
    ],
)
def test_a_plan_that_the_model_or_the_ring_rules_out_says_why(plan, splitting, message):
    assert message in problems(plan, splitting=SplitRules(**{"shares": "any"} | splitting))[0]


def test_memory_is_checked_on_each_node_and_never_on_the_sum():
    (problem,) = problems("Studio:0-9,mini:10-29")
    assert problem.startswith("mini is 6.2 GB short: it has 16 GB free for 20.5 GB of weights")
    plan = "Studio:0-17,mini:18-29"
    assert not problems(plan)
    assert problems(plan, workload=Workload(context_tokens=32768, concurrency=2))


def test_other_deployments_count_but_not_the_one_being_replaced():
    busy = [make_node("Studio", reserved_bytes={"d": 40 * GB})]
    assert problems("Studio:0-29", busy)
    assert not problems("Studio:0-29", busy, replacing="d")


@pytest.mark.parametrize(("shared_cache", "fraction"), [(False, 0.25), (True, 1)])
def test_a_tensor_stage_divides_the_cache_unless_it_is_latent(shared_cache, fraction):
    spec = make_spec(attention=AttentionSpec(query_heads=32, kv_heads=8, shared_cache=shared_cache))
    whole, part = (
        footprints(spec, Plan.parse(p), Workload())["a"] for p in ("a:0-29", "a+b*3:0-29")
    )
    assert part.kv_bytes == whole.kv_bytes * fraction

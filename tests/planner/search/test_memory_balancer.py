from itertools import combinations, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.model import SplitRules
from thunderloom.domain.node import DeviceChoice, Hardware, NodeSettings
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB, MB
from thunderloom.planner.decision import decide
from thunderloom.planner.search import Strategy, best_plans
from thunderloom.planner.validation import find_problems

UNEQUAL = [make_node("a", 192), make_node("b", 64), make_node("c", 48)]


def auto_plan(spec, nodes, workload, strategy=None):
    return best_plans(spec, Status(nodes=nodes), workload, strategy=strategy)[0].plan


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (Strategy.PIPELINE, "a:0-19,b:20-25,c:26-29"),
        (Strategy.TENSOR, "a*12+b*4+c*3:0-29"),
        (Strategy.HYBRID, "c*3+b*4:0-9,a:10-29"),
        (Strategy.COPIES, "a:0-29;b:0-29;c:0-29"),
    ],
)
def test_each_strategy_divides_by_memory(strategy, expected):
    plan = auto_plan(make_spec(), UNEQUAL, Workload(), strategy)
    assert (str(plan), Strategy.of(plan)) == (expected, strategy)


@given(st.lists(st.floats(0.2, 6), min_size=1, max_size=3), st.frozensets(st.integers(1, 5)))
def test_a_pipeline_is_found_whenever_one_fits_in_that_order(sizes, forbidden):
    spec = make_spec(layers=6, splitting=SplitRules(forbidden_cuts=forbidden))
    nodes = sorted(
        (make_node(str(n), gb) for n, gb in enumerate(sizes)), key=lambda n: -n.usable_bytes
    )

    def fits(plan):
        return not find_problems(spec, plan, nodes, Workload())

    possible = (
        Plan.of(
            *(
                Stage.on(n.name, a, b - 1)
                for n, (a, b) in zip(nodes, pairwise([0, *cuts, 6]), strict=False)
            )
        )
        for count in range(len(nodes))
        for cuts in combinations(range(1, 6), count)
    )
    assert fits(auto_plan(spec, nodes, Workload())) == any(map(fits, possible))


@pytest.mark.parametrize(
    ("strategy", "nodes", "spec", "reason"),
    [
        (Strategy.HYBRID, UNEQUAL[:2], {}, "at least 3 Macs"),
        (Strategy.TENSOR, UNEQUAL, {"splitting": SplitRules()}, "cannot share a layer"),
        (Strategy.COPIES, UNEQUAL, {"layer_bytes": 5 * GB}, "no room for two copies"),
    ],
)
def test_an_unavailable_strategy_says_why(strategy, nodes, spec, reason):
    with pytest.raises(ThunderloomError, match=reason):
        auto_plan(make_spec(**spec), nodes, Workload(), strategy)


def test_the_largest_desktop_coordinates():
    status = Status(nodes=[make_node("laptop", 128, laptop=True), *UNEQUAL[1:]])
    assert decide(DeployRequest(model="m"), make_spec(), status).coordinator == "b"


def test_a_large_model_asks_before_it_falls_back_to_a_cpu():
    device = DeviceChoice(device="cpu", fallback="Metal is not available.")
    hardware = Hardware(memory_bytes=64 * GB, os="Linux", device=device)

    def decision(spec=None, pin="auto", **request):
        node = make_node("box", hardware=hardware, settings=NodeSettings(device=pin))
        return decide(
            DeployRequest(model="m", **request), spec or make_spec(), Status(nodes=[node])
        )

    with pytest.raises(ThunderloomError, match=r"box would run .* Metal is not available") as asked:
        decision()
    assert asked.value.code == "slow_device"
    assert decision(allow_slow_device=True) == decision(pin="cpu") == decision(device="cpu")
    assert decision(make_spec(layer_bytes=MB)).coordinator == "box"

"""The plans that the search finds for Macs whose speeds are known."""

from functools import cache

import pytest

from tests.support.simulated_clusters import macs, sixteen_unequal_macs
from tests.support.specs import make_spec
from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.node import Load, NodeSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.ring import Ring
from thunderloom.domain.tuning import Tuning
from thunderloom.domain.units import GB
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.planner.decision import decide
from thunderloom.planner.search import Strategy, best_plans

THREE = macs(ultra=("M2 Ultra", 192), max=("M4 Max", 64), pro=("M4 Pro", 48))
SMALL = make_spec(layers=8)


@cache
def qwen(bits):
    return describe_for_planning("qwen3-235b-a22b", bits)


def changed(status, *names, **changes):
    nodes = [n.model_copy(update=changes) if n.name in names else n for n in status.nodes]
    return status.model_copy(update={"nodes": tuple(nodes)})


def with_role(role, *names):
    return changed(THREE, *names, settings=NodeSettings(role=role))


def best(spec, status=THREE, workload=None, **wishes):
    return best_plans(spec, status, workload or Workload(), **wishes)[0]


def test_a_model_that_fits_the_fastest_mac_stays_there():
    option = best(qwen("4"))
    assert str(option.plan) == "ultra:0-93"
    assert option.reason.startswith("One Mac is fastest")


def test_a_larger_one_fills_that_mac_and_spills_onto_the_next_fastest_only():
    option = best(qwen("6"))
    layers = {stage.nodes: len(stage.layers) for stage in option.plan.stages}
    assert option.fits
    assert layers.keys() == {("ultra",), ("max",)}
    assert 72 <= layers["ultra",] <= 75


def test_the_other_goals_use_more_macs_and_win_on_their_own_terms():
    quick, busy = best(qwen("4")), best(qwen("4"), goal="throughput")
    assert busy.tokens_per_second("throughput") > 1.2 * quick.tokens_per_second("throughput")
    quick, roomy = best(qwen("6")), best(qwen("6"), goal="context")
    assert quick.longest_context < roomy.longest_context == qwen("6").max_context


def test_when_nothing_fits_the_closest_plan_says_by_how_much():
    (option,) = best_plans(qwen("8"), THREE, Workload())
    assert {problem.code for problem in option.problems} == {"memory"}
    assert option.reason.startswith("Nothing fits")
    assert option.prediction


@pytest.mark.parametrize(
    ("link", "strategy"), [("thunderbolt5-rdma", Strategy.TENSOR), ("wifi", Strategy.PIPELINE)]
)
def test_a_large_dense_model_is_tensor_parallel_only_over_a_fast_link(link, strategy):
    four = macs(link, **dict.fromkeys("abcd", ("M3 Ultra", 96)))
    assert Strategy.of(best(make_spec(layer_bytes=4 * GB), four).plan) is strategy


@pytest.mark.parametrize("count", [3, 6])
def test_the_slowest_hop_is_the_one_that_carries_only_tokens(count):
    names = "bfdaec"[:count]
    chain = macs(topology="chain", **dict.fromkeys(names, ("M4 Pro", 32)))
    links = [
        link.model_copy(update={"capacity_bytes_per_s": 1e6}) if link.via else link
        for link in chain.links
    ]
    shuffled = {"links": links, "nodes": sorted(chain.nodes, key=lambda node: node.name)}
    plan = best(make_spec(18 * count), chain.model_copy(update=shuffled)).plan
    assert "".join(plan.nodes) in (names, names[::-1])


def test_a_mac_is_used_only_as_its_role_allows():
    assert best(SMALL, with_role("never", "ultra")).plan.nodes == ("max",)
    spared = best_plans(SMALL, with_role("if-needed", "ultra"), Workload(), "throughput")
    assert not any("ultra" in option.plan.nodes for option in spared)
    needed = best(qwen("6"), with_role("if-needed", "max", "pro"))
    assert set(needed.plan.nodes) == {"ultra", "max"}
    assert "It needs max" in needed.reason


@pytest.mark.parametrize("asked", [{"plan": "pro:0-7"}, {"pins": {3: "pro"}}])
def test_a_mac_that_is_never_to_be_used_is_refused(asked):
    with pytest.raises(ThunderloomError, match=r"pro is set never .* thunderloom role"):
        decide(DeployRequest(model="m", **asked), SMALL, with_role("never", "pro"))


def test_other_apps_move_the_model():
    crowded = changed(THREE, "ultra", load=Load(available_bytes=100 * GB))
    assert set(best(qwen("4"), crowded).plan.nodes) == {"ultra", "max"}


def test_a_mac_of_unknown_speed_is_used_only_if_nothing_fits_without_it():
    status = changed(THREE, "max", "pro", hardware=None)
    assert best(qwen("4"), status).plan.nodes == ("ultra",)
    option = best(qwen("6"), status)
    assert option.fits
    assert "the speed of max and pro is not known" in option.reason


def test_links_that_are_not_measured_yet_leave_the_division_by_memory():
    option = best(qwen("6"), THREE.model_copy(update={"links": ()}))
    assert (option.fits, option.prediction) == (True, None)


def test_the_interleaved_schedule_gets_two_laps_though_one_mac_would_be_faster():
    option = best(SMALL, workload=Workload(tuning=Tuning(schedule="interleaved")))
    assert option.fits
    assert len(Ring.of(option.plan.replicas[0]).laps) == 2


def test_pins_hold_in_a_large_cluster():
    pins = {0: "mac3", 20: "mac0", 29: "mac6"}
    option = best(make_spec(), sixteen_unequal_macs(), strategy=Strategy.PIPELINE, pins=pins)
    holders = {layer: stage.nodes[0] for stage in option.plan.stages for layer in stage.layers}
    assert option.fits
    assert pins.items() <= holders.items()


def test_local_nodes_all_get_layers_unless_a_goal_is_given():
    hardware = THREE.nodes[0].hardware.model_copy(update={"local_nodes": 3})
    local = changed(THREE, "ultra", "max", "pro", hardware=hardware)
    assert decide(DeployRequest(model="m"), SMALL, local).plan.nodes == ("ultra", "max", "pro")
    assert len(decide(DeployRequest(model="m", goal="reply"), SMALL, local).plan.nodes) == 1


def test_the_longest_context_is_deployed_unless_one_is_given():
    def context(**asked):
        request = DeployRequest(model="m", goal="context", **asked)
        return decide(request, SMALL, THREE).workload.context_tokens

    assert (context(), context(context_tokens=512)) == (SMALL.max_context, 512)

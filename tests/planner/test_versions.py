"""Clusters in which one Mac has not been updated."""

import pytest

from tests.support.imagined import macs
from tests.support.specs import make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.node import Versions
from thunderloom.domain.plan import Plan
from thunderloom.planner.search import best_plans, spread_plan
from thunderloom.planner.validation import find_problems

CURRENT = {"thunderloom": "0.10.0", "protocol": 1, "mlx": "0.32.10", "mlx_lm": "0.32.2"}
THREE = macs(ultra=("M2 Ultra", 64), max=("M4 Max", 64), pro=("M4 Pro", 64))


def with_ultra_at(**older):
    nodes = [
        node.model_copy(update={"versions": Versions(**CURRENT | (older if index == 0 else {}))})
        for index, node in enumerate(THREE.nodes)
    ]
    return THREE.model_copy(update={"nodes": tuple(nodes)})


def problems(plan, status):
    return find_problems(make_spec(layers=8), Plan.model_validate(plan), status.nodes, Workload())


@pytest.mark.parametrize("older", ["0.32.9", "0.32.10.dev20260101", "0.32.10rc1"])
def test_another_mlx_is_refused_within_a_replica_alone(older):
    status = with_ultra_at(mlx=older)
    (problem,) = problems("max:0-3,ultra:4-7", status)
    assert problem.cause.startswith(f"ultra runs MLX {older}, where max has 0.32.10.")
    assert problem.node == "ultra"
    assert not problems("ultra:0-7;max:0-3,pro:4-7", status)


def test_automatic_plans_avoid_the_mix():
    spec, status = make_spec(layers=60), with_ultra_at(mlx="0.31.0")
    assert "ultra" in best_plans(spec, with_ultra_at(), Workload())[0].plan.nodes
    for option in best_plans(spec, status, Workload()):
        assert (option.fits, set(option.plan.nodes)) == (True, {"max", "pro"})
    assert spread_plan(spec, status, Workload()).nodes == ("max", "pro")
    pinned = best_plans(make_spec(layers=8), status, Workload(), pins={0: "ultra"})[0]
    assert str(pinned.plan) == "ultra:0-7"


def test_a_model_that_needs_every_mac_names_the_one_to_update():
    (option,) = best_plans(make_spec(layers=100), with_ultra_at(mlx="0.31.0"), Workload())
    assert [problem.fix for problem in option.problems] == [
        "Update Thunderloom on ultra, or leave it out of the plan."
    ]

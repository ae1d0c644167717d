import pytest

from tests.support.simulated_clusters import macs
from tests.support.specs import make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner.recovery import replan, with_offline

THREE = macs(a=("M4 Max", 64), b=("M4 Max", 64), c=("M4 Max", 64))


def after_losing(names, plan, layers):
    return replan(make_spec(layers), [Plan.parse(plan)], Workload(), with_offline(THREE, names))


def test_a_plan_that_still_works_is_kept():
    assert after_losing("c", "b:0-3,a:4-7", 8) == Plan.parse("b:0-3,a:4-7")


def test_intact_replicas_are_kept():
    assert after_losing("c", "b:0-3,a:4-7;c:0-7", 8) == Plan.parse("b:0-3,a:4-7")


def test_a_lost_macs_layers_go_to_those_that_remain_or_were_idle():
    assert set(after_losing("b", "a:0-29,b:30-59", 60).nodes) == {"a", "c"}


def test_a_model_that_no_longer_fits_names_the_macs_that_it_waits_for():
    with pytest.raises(ThunderloomError, match="does not fit without b") as raised:
        after_losing("bc", "a:0-29,b:30-59", 60)
    assert "goes on by itself" in raised.value.problems[0].fix

"""On small clusters, the search finds the same optimum as brute force."""

from contextlib import suppress
from typing import get_args

import pytest

from tests.support.brute_force import best_by_brute_force, random_query, rank
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.speed import Goal
from thunderloom.planner.search import best_plans


def assert_equals_brute_force(query):
    def search():
        asked = query.spec, query.status, query.workload, query.goal
        return best_plans(*asked, pins=query.pins)[0]

    if best := best_by_brute_force(query):
        found = search()
        assert found.fits
        assert query.keeps_pins(found.plan)
        assert rank(query, found) == pytest.approx(rank(query, best)), (found, best)
    else:
        with suppress(ThunderloomError):  # the pins may rule out even a plan that does not fit
            found = search()
            assert not (found.fits and found.prediction)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("goal", get_args(Goal))
def test_three_nodes(goal, seed):
    assert_equals_brute_force(random_query(seed, goal))


@pytest.mark.parametrize("goal", ["throughput", "context"])
def test_four_nodes(goal):
    assert_equals_brute_force(random_query(1, goal, node_count=4, layer_count=4))

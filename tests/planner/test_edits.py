import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import SplitRules
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner import edits
from thunderloom.planner.validation import find_problems

SPEC = make_spec()
TIED = make_spec(splitting=SplitRules(shares="any", forbidden_cuts=frozenset({11, 12, 13, 29})))
TWO = Plan.parse("a:0-14,b:15-29")


@pytest.mark.parametrize(
    ("plan", "layers", "node", "expected"),
    [
        ("a:0-14,b:15-29", range(10, 15), "b", "a:0-9,b:10-29"),
        ("a:0-14,b:15-29", range(15, 30), "a", "a:0-29"),
        ("a:0-14,b:15-29", range(5, 8), "b", "a:0-4,b:5-7,a:8-14,b:15-29"),
        ("a:0-14,b:15-29", range(12, 18), "c", "a:0-11,c:12-17,b:18-29"),
        ("a+b:0-29", range(20, 30), "c", "a+b:0-19,c:20-29"),
        ("a:0-29;b:0-29", range(20, 30), "b", "a:0-19,b:20-29"),
        ("a:0-29;b:0-9,c:10-29", range(20, 30), "b", "a:0-19,b:20-29;c:0-29"),
    ],
)
def test_giving_layers_takes_them_from_whoever_held_them(plan, layers, node, expected):
    assert str(edits.assign_layers(Plan.parse(plan), 0, layers, node)) == expected


@pytest.mark.parametrize(
    ("plan", "layers", "node", "expected"),
    [
        ("a:0-29", range(30), "b", "a+b:0-29"),
        ("a:0-14,b:15-29", range(15, 30), "c", "a:0-14,b+c:15-29"),
        ("a*4+b*2:0-29", range(30), "c", "a*4+b*2+c*3:0-29"),
        ("a+b:0-29", range(30), "b", "a+b:0-29"),
        ("a+b:0-14,b:15-29", range(15, 30), "a", "a+b:0-29"),
    ],
)
def test_sharing_layers_adds_a_member(plan, layers, node, expected):
    assert str(edits.share_layers(Plan.parse(plan), 0, layers, node)) == expected


@pytest.mark.parametrize(
    ("spec", "cut", "expected"),
    [(SPEC, 20, 20), (SPEC, 0, 1), (SPEC, 99, 29), (TIED, 11, 10), (TIED, 13, 14), (TIED, 99, 28)],
)
def test_a_boundary_stops_at_a_safe_cut_that_leaves_both_sides_a_layer(spec, cut, expected):
    moved = edits.move_boundary(spec, TWO, 0, 1, cut)
    assert str(moved) == f"a:0-{expected - 1},b:{expected}-29"


def test_a_range_widens_to_safe_cuts():
    assert edits.widen_to_safe_cuts(TIED, range(12, 13)) == range(10, 14)
    assert edits.widen_to_safe_cuts(TIED, range(28, 29)) == range(28, 30)
    assert edits.widen_to_safe_cuts(TIED, range(3)) == range(3)


def test_shares_are_kept_in_lowest_terms():
    assert str(edits.set_shares(Plan.parse("a+b:0-29"), 0, 0, [16, 8])) == "a*2+b:0-29"


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("a:0-9,b:10-19,c:20-29", "a:0-19,c:20-29"),
        ("b:0-9,a:10-29", "a:0-29"),
        ("a*2+b*3:0-29", "a:0-29"),
        ("a:0-29;b:0-29", "a:0-29"),
    ],
)
def test_a_removed_node_leaves_no_gap(plan, expected):
    assert str(edits.remove_node(Plan.parse(plan), "b")) == expected


def test_the_only_node_cannot_be_removed():
    with pytest.raises(ThunderloomError, match="only Mac"):
        edits.remove_node(Plan.parse("a:0-29"), "a")


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        ("a:0-6,b:7-14,a:15-22,b:23-29", "a:0-6,b:7-14,a:15-22,b:23-29"),
        ("a:0-2,c:3-5,a:6-9,b:10-19,c:20-29", "a:0-6,b:7-16,c:17-29"),
        ("a+b:0-14,b:15-29", "a+b*3:0-29"),
        ("a+b:0-9,b:10-19,c:20-29", "a+b*3:0-19,c:20-29"),
    ],
)
def test_the_nearest_ring_keeps_how_much_each_node_holds(plan, expected):
    assert str(edits.nearest_ring(SPEC, Plan.parse(plan))) == expected


_ENDS = st.lists(st.integers(0, 29), min_size=2, max_size=2).map(sorted)
_DROPS = st.tuples(
    st.sampled_from([edits.assign_layers, edits.share_layers]), _ENDS, st.sampled_from("abcd")
)


@given(st.sampled_from([SPEC, TIED]), st.lists(_DROPS, max_size=8))
def test_any_drops_end_in_a_valid_plan_once_put_in_ring_order(spec, drops):
    nodes = [make_node(name) for name in "abcd"]
    plan = Plan.parse("a:0-14,b:15-29;c:0-29")
    for drop, (first, last), node in drops:
        layers = edits.widen_to_safe_cuts(spec, range(first, last + 1))
        plan = edits.nearest_ring(spec, drop(plan, 0, layers, node))
        assert node in plan.nodes
        assert find_problems(spec, plan, nodes, Workload()) == ()

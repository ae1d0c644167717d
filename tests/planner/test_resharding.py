from hypothesis import given
from hypothesis import strategies as st

from tests.support.specs import make_spec
from thunderloom.domain.model import AttentionSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.ring import Ring
from thunderloom.domain.shares import divide_heads
from thunderloom.planner.resharding import can_reshard, head_transfers


def replica(text):
    return Plan.parse(text).replicas[0]


def test_only_other_cuts_and_shares_keep_the_workers():
    old = replica("a+b:0-9,c:10-29")
    assert can_reshard(old, replica("a*3+b:0-19,c:20-29"))
    for other in ("b+a:0-9,c:10-29", "a:0-4,b:5-9,c:10-29", "a+b:0-29"):
        assert not can_reshard(old, replica(other))


def test_only_a_layer_that_changes_node_is_transferred():
    old, new = (Ring.of(replica(text)) for text in ("a:0-9,b:10-29", "a:0-11,b:12-29"))
    moves = {layer: list(head_transfers(make_spec(), old, new, layer)) for layer in range(30)}
    travelling = [layer for layer, (move,) in moves.items() if move.source != move.target]
    assert travelling == [10, 11]


shares = st.tuples(*[st.integers(1, 5)] * 3)


@given(shares, shares, st.sampled_from([2, 4, 8]), st.integers(0, 29))
def test_each_rank_gets_its_kv_heads_once_in_order_and_keeps_its_own(before, after, heads, layer):
    spec = make_spec(attention=AttentionSpec(query_heads=32, kv_heads=heads))
    old, new = (Ring.of(replica("a*{}+b*{}+c*{}:0-29".format(*each))) for each in (before, after))
    had, wanted = (divide_heads(32, heads, 1, each, layer) for each in (before, after))
    moves = list(head_transfers(spec, old, new, layer))
    for rank in range(3):
        own = [move for move in moves if move.target.rank == rank]
        assert [head for move in own for head in move.heads] == list(wanted[rank].kv)
        for move in own:
            assert set(move.heads) <= set(had[move.source.rank].kv)
            assert move.source.rank == rank or move.heads.start not in had[rank].kv

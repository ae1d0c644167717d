"""Every change of placement, on real ranks, against numpy."""

import sys
from itertools import product

import mlx.core as mx
import numpy as np
import pytest

from tests.support.ranks import on_ranks
from tests.support.sweeps import sampled
from tests.support.tensor_cases import (
    GROUP_KINDS,
    PLACEMENTS,
    convert,
    count_bytes,
    pieces_of,
    random_layout,
)
from thunderloom.engine.tensor import placement
from thunderloom.engine.tensor.placement import Shard


def whole(name, shards, pieces):
    """The tensor that these pieces stand for."""
    if name in shards:
        assert tuple(np.shape(piece)[shards[name].dim] for piece in pieces) == shards[name].sizes
        return np.concatenate(pieces, shards[name].dim)
    if name == "replicate":
        assert all(np.array_equal(piece, pieces[0]) for piece in pieces)
        return pieces[0]
    return getattr(np, name)(pieces, axis=0)


@pytest.mark.parametrize(("size", "seeds"), sampled([(2, 4), (2, 12), (3, 4)], [(2, 4)]))
def test_every_pair_of_placements_keeps_the_tensor(size, seeds):
    cases = list(product(range(seeds), GROUP_KINDS))
    for (seed, tp_group), results in zip(cases, on_ranks(size, convert, cases), strict=True):
        shards, numbers = random_layout(seed, size)
        for source, target in product(PLACEMENTS, repeat=2):
            expected = whole(source, shards, pieces_of(source, shards, numbers))
            actual = whole(target, shards, [rank[f"{source}>{target}"] for rank in results])
            np.testing.assert_allclose(
                actual,
                expected,
                atol=1e-5,
                err_msg=f"{source} to {target}, {tp_group}, seed {seed}",
            )


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's TCP_INFO")
def test_collectives_count_the_bytes_that_the_kernel_does():
    cases = list(product((3000, 600_000), ("reduce", "gather"), GROUP_KINDS))
    for case, ranks in zip(cases, on_ranks(3, count_bytes, cases), strict=True):
        for counted, received in ranks:
            assert sum(counted) > 0
            assert counted == pytest.approx(received, abs=8), case  # the barriers' few bytes


def test_an_array_too_large_to_copy_at_once_is_sliced_in_parts(monkeypatch):
    monkeypatch.setattr(placement, "_MOST_COPIED_ELEMENTS", 16)
    experts = mx.arange(5 * 3 * 4).reshape(5, 3, 4)
    assert mx.array_equal(placement.local_slice(experts, Shard(-1, (1, 3)), 1), experts[..., 1:])
    assert mx.array_equal(placement.local_slice(experts, Shard(0, (2, 3)), 1), experts[2:])

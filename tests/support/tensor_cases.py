"""What each rank does in the tests of tensor stages."""

import socket
import struct
from itertools import accumulate, pairwise
from pathlib import Path

import mlx.core as mx
import numpy as np
import psutil
from mlx.utils import tree_flatten

from tests.support.architectures.pool import VOCABULARY
from tests.support.architectures.weights import describe_folder
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Member, Plan, Stage
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.split.cache_kinds import leaves_of
from thunderloom.engine.split.layer_output import arrays_in
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.split.stage_shard import shard_stage
from thunderloom.engine.tensor.group import CollectiveGroup, SendRecvGroup
from thunderloom.engine.tensor.placement import Partial, Replicate, Shard, redistribute
from thunderloom.planner.memory_model.footprint import footprints, layer_shards

GROUP_KINDS = {"ring": CollectiveGroup, "chain": SendRecvGroup}
PLACEMENTS = ["shard", "other shard", "replicate", "sum", "mean", "max", "min"]

_STEP_SIZES = (3, 7, 1, 1)  # past any tiny model's sliding window
_TOKENS = mx.array(np.random.default_rng(0).integers(0, VOCABULARY, (1, sum(_STEP_SIZES))))
_STEPS = [_TOKENS[:, start:stop] for start, stop in pairwise(accumulate(_STEP_SIZES, initial=0))]


def compare_with_whole(comm, case):
    """The largest difference in logits, and the bytes held against those planned and in all."""
    folder, shares, group_kind = Path(case[0]), case[1], case[2]
    spec = describe_folder(folder)
    members = [Member(node=str(rank), share=share) for rank, share in enumerate(shares)]
    stage = Stage(first=0, last=spec.layer_count - 1, members=members)
    tp_group = GROUP_KINDS[group_kind](comm, range(comm.size))
    whole = open_model(folder, spec.name)
    whole_cache = ModelShard(whole, stage.layers).new_cache()
    part = shard_stage(
        ModelShard(open_model(folder, spec.name), stage.layers), stage, spec, tp_group, False
    ).model_shard
    cache, errors = part.new_cache(), []
    for tokens in _STEPS:
        (logits,) = part.forward(tokens, [], cache)
        mx.eval(logits, cache.arrays(), tp_group.take_chain_end())
        errors.append(
            np.abs(np.array(logits[:, -1] - whole(tokens, cache=whole_cache.slots)[:, -1]))
        )
    return {
        "error": float(np.max(errors)),
        "held": sum(array.nbytes for _, array in tree_flatten(part.model.parameters())),
        "planned": footprints(spec, Plan.of(stage), Workload())[str(comm.rank)].weight_bytes,
        "whole": spec.weight_bytes,
        "unplanned cache": max(
            _nbytes(own) / max(1, _nbytes(all_heads))
            # A model that loops over its layers has a slot for each pass.
            - layer_shards(spec, stage.shares, index % spec.layer_count)[comm.rank][1]
            for index, (own, all_heads) in enumerate(
                zip(cache.slots, whole_cache.slots, strict=True)
            )
        ),
    }


def _nbytes(slot):
    return sum(array.nbytes for leaf in leaves_of([slot]) for array in arrays_in(leaf))


def random_layout(seed, size):
    """Unequal shards along two dimensions of a random shape, and each member's own numbers."""
    random = np.random.default_rng(seed)
    shape = random.integers(1, 4, random.integers(2, 5))
    shards = {}
    for name, dim in zip(PLACEMENTS, random.permutation(len(shape))[:2], strict=False):
        sizes = tuple(random.integers(1, 5, size).tolist())
        shape[dim] = sum(sizes)
        shards[name] = Shard(int(dim) - int(random.integers(2)) * len(shape), sizes)
    return shards, random.standard_normal((size, *shape)).astype(np.float32)


def pieces_of(name, shards, numbers):
    """What each member holds to begin with."""
    if name in shards:
        return np.split(numbers[0], np.cumsum(shards[name].sizes)[:-1], shards[name].dim)
    return [numbers[0]] * len(numbers) if name == "replicate" else list(numbers)


def convert(comm, case):
    """Every pair of placements at once, in one graph, whose order MLX is free to choose."""
    seed, group_kind = case
    shards, numbers = random_layout(seed, comm.size)
    placements = {"replicate": Replicate()} | shards
    placements |= {name: Partial(name) for name in PLACEMENTS if name not in placements}
    tp_group = GROUP_KINDS[group_kind](comm, range(comm.size))
    results = {
        f"{source}>{target}": redistribute(
            mx.array(pieces_of(source, shards, numbers)[comm.rank]),
            placements[source],
            placements[target],
            tp_group,
        )
        for source in PLACEMENTS
        for target in PLACEMENTS
    }
    mx.eval(results, tp_group.take_chain_end())
    return {pair: array.tolist() for pair, array in results.items()}


def count_bytes(comm, case):
    """The bytes that the group counted from each side, and those that the kernel counted."""
    elements, operation, group_kind = case
    tp_group, x = GROUP_KINDS[group_kind](comm, range(comm.size)), mx.ones((elements,))
    before = _received_by_side(comm)
    source = Partial() if operation == "reduce" else Shard(0, (elements,) * comm.size)
    for _ in range(2):
        mx.eval(redistribute(x, source, Replicate(), tp_group), tp_group.take_chain_end())
    counted = tp_group.received[comm.rank]
    after = _received_by_side(comm)
    return counted, [new - old for old, new in zip(before, after, strict=True)]


def _received_by_side(comm):
    """The link from the left is the accepted one, which inherits the listener's options."""
    comm.barrier()
    received = []
    for connection in psutil.Process().net_connections("tcp"):
        with socket.fromfd(connection.fd, socket.AF_INET, socket.SOCK_STREAM) as link:
            info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256)
            accepted = link.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)
        received.append((not accepted, struct.unpack_from("Q", info, 128)[0]))
    comm.barrier()  # so that no neighbour's next case is under way while this looks
    return [size for _, size in sorted(received)]

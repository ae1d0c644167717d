"""Passes known patterns through a new ring, before it serves.

A transport can garble only messages above some size, which the warm-up's one token would not show.
"""

from time import monotonic

import mlx.core as mx
import numpy as np

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.ring import Ring
from thunderloom.engine.communicator import Communicator
from thunderloom.engine.loop.channel import MIN_HEAD_BYTES, Side

_OPPOSITE: dict[Side, Side] = {"left": "right", "right": "left"}
_SLACK = 6  # times the last size's time, which was for half as many bytes


def prove_ring(comm: Communicator, ring: Ring) -> None:
    """Only tensor stages send tensors backwards, or use MLX's all-reduce."""
    has_tensor_stage = any(group[1:] for group in ring.groups)
    took_s = 0.0
    for size in _sizes(comm.largest_send_bytes):
        started_s = monotonic()
        comm.renew_deadline(_SLACK * took_s)  # so that a slow link is not taken for a blocked one
        _prove_sends(comm, ring, size, "right")
        if has_tensor_stage:
            _prove_sends(comm, ring, size, "left")
            _prove_all_reduce(comm, ring, size)
        took_s = monotonic() - started_s
    comm.barrier()


def _sizes(largest: int) -> list[int]:
    powers = (MIN_HEAD_BYTES << shift for shift in range(largest.bit_length()))
    return [*(size for size in powers if size < largest), largest]


def _prove_sends(comm: Communicator, ring: Ring, size: int, side: Side) -> None:
    """Even ranks send first, so that the hops work at once and no send waits for ever."""
    sends_first, own = comm.rank % 2 == 0, _pattern(comm.rank, size)
    if sends_first:
        comm.send(own, side)
    comm.await_data(_OPPOSITE[side])
    received = comm.receive(size, _OPPOSITE[side])
    if not sends_first:
        comm.send(own, side)
    source = comm.left if side == "right" else comm.right
    if received != _pattern(source, size):
        link = f"link from {ring.nodes[source]} to {ring.nodes[comm.rank]}"
        raise _mismatch(f"The {link} changed a test message of {size:,} bytes.")


def _prove_all_reduce(comm: Communicator, ring: Ring, size: int) -> None:
    """The values are small integers, whose sum is exact in any order."""
    base = np.frombuffer(_pattern(comm.size, size // mx.float32.size), np.uint8).astype(np.float32)
    total = mx.distributed.all_sum(mx.array(base + comm.rank), group=comm.mlx_group, stream=mx.cpu)
    if not np.array_equal(total, base * comm.size + sum(range(comm.size))):
        links = f"links between {', '.join(ring.nodes)}"
        raise _mismatch(f"The {links} gave a wrong sum in a test all-reduce of {size:,} bytes.")


def _pattern(seed: int, size: int) -> bytes:
    return np.random.default_rng([seed, size]).bytes(size)


def _mismatch(cause: str) -> ThunderloomError:
    return ThunderloomError.of("link", cause, "Check or replace that cable, or use another link.")

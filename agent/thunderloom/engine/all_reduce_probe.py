"""Times MLX's all-reduce with one other Mac. Prints a port, reads a config and prints a time."""

import os
import signal
import sys
from statistics import median
from time import perf_counter

import mlx.core as mx

from thunderloom.engine.communicator import Communicator, reserve_port
from thunderloom.planner.network.paths import HIDDEN_STATE_BYTES
from thunderloom.protocol.worker import AllReduceProbeConfig

_CHAIN_LENGTH = 8
_WINDOW_S = 0.25
_TIMEOUT_S = 30


def time_all_reduce_ms(group: mx.distributed.Group) -> float:
    _time_chain_ms(group)  # TCP's slow start, and the first use of each kernel
    times_ms, ends_s = [], perf_counter() + _WINDOW_S
    while True:
        times_ms.append(_time_chain_ms(group))
        # Both must stop after the same chain, so they vote.
        if mx.distributed.all_sum(mx.array([int(perf_counter() > ends_s)]), group=group).item():
            return median(times_ms) / _CHAIN_LENGTH


def _time_chain_ms(group: mx.distributed.Group) -> float:
    """As in a tensor stage, the device computes between all-reduces, so its syncs count too."""
    hidden = mx.ones(HIDDEN_STATE_BYTES // mx.float32.size)
    for _ in range(_CHAIN_LENGTH):
        hidden = mx.distributed.all_sum(hidden / 2, group=group)
    started_s = perf_counter()
    mx.eval(hidden)
    return (perf_counter() - started_s) * 1000


def main() -> None:
    with reserve_port(sys.argv[1]) as reserved:
        print(reserved.getsockname()[1], flush=True)
        config = AllReduceProbeConfig.model_validate_json(sys.stdin.readline())
    group = Communicator(config.rank, config.addresses)
    group.authenticate(config.secret)
    signal.alarm(_TIMEOUT_S)  # an all-reduce with a lost neighbour never ends
    print(time_all_reduce_ms(group.mlx_group), flush=True)
    os._exit(0)  # MLX's threads would block a clean exit


if __name__ == "__main__":
    main()

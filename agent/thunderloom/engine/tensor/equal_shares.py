"""Equal shares by mlx-lm's own `shard`, for the families that `layers.py` does not know.

mlx-lm's sharded layers call `mx.distributed` directly. While they run, those calls are redirected
to the tensor-parallel group, so that they are ordered and counted like any other, and work in a
stage that is only part of the ring.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.lora_shares import adapters_sharded
from thunderloom.engine.tensor.placement import Partial, Replicate, Shard, redistribute


class _AsGroup:
    def __init__(self, tp_group: TensorParallelGroup) -> None:
        self.tp_group = tp_group

    def rank(self) -> int:
        return self.tp_group.rank

    def size(self) -> int:
        return self.tp_group.size

    def all_sum(self, x: mx.array, **_: Any) -> mx.array:
        return redistribute(x, Partial(), Replicate(), self.tp_group)

    def all_gather(self, x: mx.array, **_: Any) -> mx.array:
        return redistribute(x, Shard(0, (len(x),) * self.tp_group.size), Replicate(), self.tp_group)


def shard_equally(model: Any, tp_group: TensorParallelGroup) -> None:
    group = _AsGroup(tp_group)
    with _collectives_of(group), adapters_sharded(model, tp_group):
        model.shard(group)
    intercept(model, partial(_call_in, group))


def reduce_within(block: Any, tp_group: TensorParallelGroup) -> None:
    """Have a library's block, whose weights are already sliced, make its own all-reduce."""
    block.sharding_group = group = _AsGroup(tp_group)
    intercept(block, partial(_call_in, group))


def _call_in(group: _AsGroup, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with _collectives_of(group):
        return call(*args, **kwargs)


@contextmanager
def _collectives_of(group: _AsGroup) -> Iterator[None]:
    calls = vars(mx.distributed)
    real = {name: calls[name] for name in ("all_sum", "all_gather", "init")}
    calls.update(all_sum=group.all_sum, all_gather=group.all_gather, init=lambda: group)
    try:
        yield
    finally:
        calls.update(real)

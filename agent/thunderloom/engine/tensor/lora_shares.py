"""Carries LoRA factors through a library's own `shard`, which would drop or miscut them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
from mlx.nn.layers.distributed import QuantizedShardedToAllLinear, ShardedToAllLinear
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.quantized import QuantizedLinear

from thunderloom.engine import lora
from thunderloom.engine.intercept import intercept
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.placement import Partial, Replicate, redistribute

_SEGMENTS = {"qkv_proj": 3}  # fused projections, whose parts are each divided

# They all-reduce before the update could be added, so the plain class does their arithmetic.
_ROW_PARALLEL: dict[type, type] = {
    ShardedToAllLinear: Linear,
    QuantizedShardedToAllLinear: QuantizedLinear,
}


@contextmanager
def adapters_sharded(model: Any, tp_group: TensorParallelGroup) -> Iterator[None]:
    """Afterwards, slice each module's factors along whichever axis of its weight has shrunk."""
    adapted = {
        path: (module["weight"].shape, lora.detach(module))
        for path, module in model.named_modules()
        if "lora_a" in module
    }
    yield
    modules = dict(model.named_modules())
    for path, (shape, factors) in adapted.items():
        module, segments = modules[path], _SEGMENTS.get(path.rpartition(".")[2], 1)
        for axis in range(-len(shape), 0):
            if module["weight"].shape[axis] != shape[axis]:
                names = {-1: lora.BY_INPUT, -2: lora.BY_OUTPUT}.get(axis, factors)
                for name in factors.keys() & names:
                    factors[name] = _own_share(factors[name], axis, segments, tp_group)
        if type(module) in _ROW_PARALLEL:
            _attach_before_all_reduce(module, factors, tp_group)
        else:
            lora.attach(module, factors)


def _own_share(x: mx.array, axis: int, segments: int, tp_group: TensorParallelGroup) -> mx.array:
    pieces = list(mx.split(x, segments * tp_group.size, axis))[tp_group.rank :: tp_group.size]
    return mx.contiguous(mx.concatenate(pieces, axis))


def _attach_before_all_reduce(
    module: Any, factors: dict[str, mx.array], tp_group: TensorParallelGroup
) -> None:
    def all_reduced(call: Callable[..., mx.array], x: mx.array) -> mx.array:
        return redistribute(call(x), Partial(), Replicate(), tp_group)

    module.__class__ = _ROW_PARALLEL[type(module)]
    if "bias" in module:
        module["bias"] = redistribute(module["bias"], Replicate(), Partial(), tp_group)
    lora.attach(module, factors)
    intercept(module, all_reduced)

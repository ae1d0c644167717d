"""How one logical tensor is placed across a tensor-parallel group, and how to redistribute it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import mlx.core as mx

from thunderloom.engine.tensor.group import TensorParallelGroup

# mlx-lm reports that copying a slice fails on larger arrays, such as Muse Spark's dense experts.
_MOST_COPIED_ELEMENTS = 1 << 31


@dataclass(frozen=True)
class Shard:
    """Member i holds the next `sizes[i]` along `dim`. Sizes may be unequal, but not zero."""

    dim: int
    sizes: tuple[int, ...]


@dataclass(frozen=True)
class Replicate:
    """Every member holds all of it."""


@dataclass(frozen=True)
class Partial:
    """Every member holds a term, and the tensor is their reduction."""

    reduction: Literal["sum", "mean", "max", "min"] = "sum"


Placement = Shard | Replicate | Partial


def redistribute(
    x: mx.array, source: Placement, target: Placement, tp_group: TensorParallelGroup
) -> mx.array:
    """This member's piece under `target`, lazily. Leaving `Replicate` moves no data.

    Every change passes through the whole tensor, since MLX's ring has no reduce-scatter and no
    all-to-all: those are an all-reduce or an all-gather, and then a local slice.
    """
    if source == target:
        return x
    match source:
        case Shard(dim, sizes):
            _require_size(x, dim, sizes[tp_group.rank])
            x = tp_group.all_gather(x, dim % x.ndim, sizes)
        case Partial("mean"):
            x = tp_group.all_reduce(x, "sum") / tp_group.size
        case Partial("sum" | "max" | "min" as reduction):
            x = tp_group.all_reduce(x, reduction)
    match target:
        case Shard():
            return local_slice(x, target, tp_group.rank)
        case Partial("sum") if tp_group.rank:
            return mx.zeros(x.shape, x.dtype)  # not `zeros_like`: a lazy weight must stay unread
        case _:
            return x


def convert_output(
    source: Placement,
    target: Placement,
    tp_group: TensorParallelGroup,
    call: Callable[..., Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """For `intercept`. Of a tuple it converts the first item: the rest are replicated indices."""
    output = call(*args, **kwargs)
    if isinstance(output, tuple):
        return redistribute(output[0], source, target, tp_group), *output[1:]
    return redistribute(output, source, target, tp_group)


def local_slice(x: mx.array, shard: Shard, index: int) -> mx.array:
    """A copy, so that the whole can be freed."""
    _require_size(x, shard.dim, sum(shard.sizes))
    if x.size >= _MOST_COPIED_ELEMENTS and shard.dim % x.ndim and len(x) > 1:
        halves = mx.split(x, [len(x) // 2])
        return mx.concatenate([local_slice(half, shard, index) for half in halves])
    start = sum(shard.sizes[:index])
    leading = [slice(None)] * (shard.dim % x.ndim)
    return mx.contiguous(x[(*leading, slice(start, start + shard.sizes[index]))])


def _require_size(x: mx.array, dim: int, size: int) -> None:
    if x.shape[dim] != size:
        raise ValueError(f"dimension {dim} of a tensor of shape {x.shape} should be {size}")

"""How one logical tensor is placed across a tensor-parallel group, and how to redistribute it."""

from dataclasses import dataclass
from typing import Literal

import mlx.core as mx

from thunderloom.engine.tensor.group import TensorParallelGroup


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


def local_slice(x: mx.array, shard: Shard, index: int) -> mx.array:
    """A copy, so that the whole can be freed."""
    _require_size(x, shard.dim, sum(shard.sizes))
    start = sum(shard.sizes[:index])
    leading = [slice(None)] * (shard.dim % x.ndim)
    return mx.contiguous(x[(*leading, slice(start, start + shard.sizes[index]))])


def _require_size(x: mx.array, dim: int, size: int) -> None:
    if x.shape[dim] != size:
        raise ValueError(f"dimension {dim} of a tensor of shape {x.shape} should be {size}")

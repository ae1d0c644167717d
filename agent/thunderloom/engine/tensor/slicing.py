"""Slices one module's weights down to a member's portion, whether quantised or not."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import lcm
from typing import Any, Self

import mlx.core as mx
from mlx.nn.layers.convolution import Conv1d

from thunderloom.engine import lora
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.placement import (
    Partial,
    Replicate,
    Shard,
    local_slice,
    redistribute,
)

_MATRICES = ("weight", "scales", "biases")  # a quantised matrix is packed values and two of these


@dataclass(frozen=True)
class Sharding:
    tp_group: TensorParallelGroup
    shares: tuple[int, ...]
    layer_index: int  # the layer's index, by which leftover units rotate
    activation_block: int = 1  # how many of a projection's inputs are rounded together

    def input_unit(self, linear: Any) -> int:
        """The layer's inputs can be sliced only at multiples of this."""
        return lcm(linear.group_size if "scales" in linear else 1, self.activation_block)


@dataclass(frozen=True)
class Portion:
    """Part `index` of a dimension that is divided in the ratio of `sizes`."""

    sizes: tuple[int, ...]
    index: int
    copies: int = 1  # how many members hold this part

    @classmethod
    def of(cls, spans: Sequence[range], member: int) -> Self:
        """Members with the same span hold copies of it, as with too few KV heads."""
        distinct, own = list(dict.fromkeys(spans)), spans[member]
        return cls(tuple(map(len, distinct)), distinct.index(own), spans.count(own))

    @property
    def size(self) -> int:
        return self.sizes[self.index]

    def shard(self, dim: int, length: int) -> Shard:
        """One ratio serves heads, rows, packed words and quantisation groups alike."""
        total = sum(self.sizes)
        if any(size * length % total for size in self.sizes):
            raise ValueError(f"a dimension of {length} does not divide as {self.sizes}")
        return Shard(dim, tuple(size * length // total for size in self.sizes))

    def take(self, x: mx.array, dim: int) -> mx.array:
        return local_slice(x, self.shard(dim, x.shape[dim]), self.index)


WHOLE = Portion((1,), 0)


def slice_outputs(linear: Any, portion: Portion) -> None:
    """Column-parallel: the member computes its own output features from the whole input."""
    for name in (name for name in (*_MATRICES, *lora.BY_OUTPUT, "bias") if name in linear):
        linear[name] = portion.take(linear[name], _output_dim(name))


def slice_inputs(linear: Any, portion: Portion, tp_group: TensorParallelGroup) -> None:
    """Row-parallel: the member reads its own input features, and gives a partial sum."""
    for name in (name for name in (*_MATRICES, *lora.BY_INPUT) if name in linear):
        linear[name] = portion.take(linear[name], -1)
    if "bias" in linear:
        linear["bias"] = redistribute(linear["bias"], Replicate(), Partial(), tp_group)


def slice_stack(owner: Any, name: str, portion: Portion) -> None:
    """Slice an array, or a module's arrays, with one entry for each head."""
    if isinstance(owner[name], mx.array):
        owner[name] = portion.take(owner[name], 0)
    else:
        owner[name].apply(lambda array: portion.take(array, 0))


def slice_fused(module: Any, segments: Sequence[tuple[int, Portion]]) -> None:
    """Slice a fused projection. Each segment has its length and its portion."""
    edges = list(accumulate(length for length, _ in segments))[:-1]
    for name in module.parameters().keys() - lora.BY_INPUT:
        dim = 0 if isinstance(module, Conv1d) else _output_dim(name)
        pieces = zip(mx.split(module[name], edges, dim), segments, strict=True)
        own = [portion.take(piece, dim) for piece, (_, portion) in pieces]
        module[name] = mx.concatenate(own, dim)


def _output_dim(parameter: str) -> int:
    """Counted from the end, since experts are stacked in front."""
    return -1 if parameter == "bias" else -2


def input_size(linear: Any) -> int:
    if "scales" in linear:
        return int(linear["scales"].shape[-1] * linear.group_size)
    return int(linear["weight"].shape[-1])

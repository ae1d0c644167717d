"""Shards a layer: each attention or MLP block is sliced, and its output is all-reduced once.

Families differ little beyond names, so a block is recognised by the weights that it has. Norms,
routers and indexers are replicated. `models/spec/tensor_parallel.py` lists the tested families.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from thunderloom.domain.shares import divide, divide_heads, whole_group_heads
from thunderloom.engine.intercept import intercept
from thunderloom.engine.tensor import slicing
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.placement import Partial, Placement, Replicate, redistribute
from thunderloom.engine.tensor.slicing import Portion


@dataclass(frozen=True)
class _Attention:
    """Which weights follow which heads. A block need not have all of them."""

    output: str
    query_counts: tuple[str, ...]
    kv_counts: tuple[str, ...] = ()  # none: each query head has keys and values of its own
    by_query: tuple[str, ...] = ()
    by_kv: tuple[str, ...] = ()
    stacked: tuple[str, ...] = ()  # one entry for each query head
    fused: tuple[str, ...] = ()  # keys, keys and values end to end


_QUERY_COUNTS = ("n_heads", "num_heads", "num_attention_heads")
_RATIOS = ("repeats", "num_key_value_groups")

_ATTENTION = {  # by a weight that only this kind has
    "k_proj": _Attention(
        output="o_proj",
        query_counts=_QUERY_COUNTS,
        kv_counts=("n_kv_heads", "num_kv_heads", "num_key_value_heads"),
        by_query=("q_proj", "g_proj"),
        by_kv=("k_proj", "v_proj"),
        stacked=("sinks",),
    ),
    "kv_a_proj_with_mqa": _Attention(  # MLA, whose latent and cache stay whole
        output="o_proj",
        query_counts=_QUERY_COUNTS,
        by_query=("q_proj", "q_b_proj", "kv_b_proj"),
        stacked=("embed_q", "unembed_out"),
    ),
    "in_proj_qkv": _Attention(  # gated delta, where value heads play the part of query heads
        output="out_proj",
        query_counts=("num_v_heads",),
        kv_counts=("num_k_heads",),
        by_query=("in_proj_z", "in_proj_a", "in_proj_b"),
        stacked=("dt_bias", "A_log"),
        fused=("in_proj_qkv", "conv1d"),
    ),
}

_ALIGNMENTS = (64, 8, 1)  # unquantised kernels are quickest on aligned sizes
_UNITS_PER_MEMBER = 16  # coarser units than this would miss the shares by too much


@dataclass(frozen=True)
class Sharding:
    tp_group: TensorParallelGroup
    shares: tuple[int, ...]
    layer_index: int  # the layer's index, by which leftover units rotate


def shard_layer(layer: Any, sharding: Sharding) -> None:
    for block in (child for child in layer.values() if isinstance(child, Module)):
        kind = next((kind for marker, kind in _ATTENTION.items() if marker in block), None)
        if _slice_attention(block, kind, sharding) if kind else _slice_mlps(block, sharding):
            intercept(block, partial(convert_output, Partial(), Replicate(), sharding.tp_group))


def convert_output(
    source: Placement,
    target: Placement,
    tp_group: TensorParallelGroup,
    call: Callable[..., mx.array],
    /,
    *args: Any,
    **kwargs: Any,
) -> mx.array:
    return redistribute(call(*args, **kwargs), source, target, tp_group)


def _slice_attention(block: Any, kind: _Attention, sharding: Sharding) -> bool:
    """Return False if it has too few heads to divide, and so is replicated on every member."""
    query_heads = _count(block, kind.query_counts)
    kv_heads = _count(block, kind.kv_counts) if kind.kv_counts else query_heads
    output = block[kind.output]
    unit = whole_group_heads(slicing.input_size(output) // query_heads, slicing.group_size(output))
    heads = divide_heads(query_heads, kv_heads, unit, sharding.shares, sharding.layer_index)
    if heads is None:
        return False
    query = Portion.of([member.query for member in heads], sharding.tp_group.rank)
    kv = Portion.of([member.kv for member in heads], sharding.tp_group.rank)
    slicing.slice_inputs(output, query, sharding.tp_group)
    for names, portion in ((kind.by_query, query), (kind.by_kv, kv)):
        for name in _present(block, names):
            slicing.slice_outputs(block[name], portion)
    for name in _present(block, kind.stacked):
        slicing.slice_stack(block, name, query)
    if kind.fused:
        _slice_fused(block, kind, query, kv)
    counts = {
        kind.query_counts: query.size,
        kind.kv_counts: kv.size,
        _RATIOS: query.size // kv.size,
    }
    for names, count in counts.items():
        for name in (name for name in names if hasattr(block, name)):
            setattr(block, name, count)
    return True


def _slice_fused(block: Any, kind: _Attention, values: Portion, keys: Portion) -> None:
    for name in kind.fused:
        segments = [(block.key_dim, keys), (block.key_dim, keys), (block.value_dim, values)]
        slicing.slice_fused(block[name], segments)
    block.key_dim, block.value_dim = keys.size * block.head_k_dim, values.size * block.head_v_dim
    block.conv1d.groups = block.conv_dim = 2 * block.key_dim + block.value_dim


def _slice_mlps(block: Any, sharding: Sharding) -> bool:
    """Slice a dense MLP, or routed and shared experts, whose outputs the block weighs and adds."""
    mlps = [module for module in block.modules() if "down_proj" in module]
    divisions = [_divide_mlp(mlp["down_proj"], sharding) for mlp in mlps]
    if not any(divisions):
        return False
    for mlp, spans in zip(mlps, divisions, strict=True):
        if spans is None:  # too narrow to divide, so only the first member's output counts
            intercept(mlp, partial(convert_output, Replicate(), Partial(), sharding.tp_group))
            continue
        portion = Portion.of(spans, sharding.tp_group.rank)
        slicing.slice_outputs(mlp["gate_proj"], portion)
        slicing.slice_outputs(mlp["up_proj"], portion)
        slicing.slice_inputs(mlp["down_proj"], portion, sharding.tp_group)
    return True


def _divide_mlp(down: Any, sharding: Sharding) -> list[range] | None:
    size, unit = slicing.input_size(down), slicing.group_size(down)
    if unit == 1:
        enough = _UNITS_PER_MEMBER * len(sharding.shares)
        unit = next((n for n in _ALIGNMENTS if size // n >= enough), 1)
    return divide(size, unit, sharding.shares, sharding.layer_index)


def _count(block: Any, names: tuple[str, ...]) -> int:
    return int(next(getattr(block, name) for name in names if hasattr(block, name)))


def _present(block: Any, names: tuple[str, ...]) -> Iterator[str]:
    return (name for name in names if name in block)

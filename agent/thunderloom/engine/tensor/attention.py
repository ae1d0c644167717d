"""Slices an attention or recurrent block by its heads."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.domain.shares import divide_heads, whole_group_heads
from thunderloom.engine.intercept import intercept
from thunderloom.engine.tensor import slicing
from thunderloom.engine.tensor.group import TensorParallelGroup
from thunderloom.engine.tensor.placement import Partial, Replicate, redistribute
from thunderloom.engine.tensor.slicing import WHOLE, Portion, Sharding


@dataclass(frozen=True)
class _Share:
    """This member's heads."""

    query: Portion
    kv: Portion
    tp_group: TensorParallelGroup


def _slice_wide_norms(block: Any, share: _Share) -> None:
    """MiniMax M2 normalises across all heads at once, so members add up their squares."""
    for name, portion in (("q", share.query), ("k", share.kv)):
        norm, rows = block.get(f"{name}_norm"), len(block[f"{name}_proj"]["weight"])
        width = rows * sum(portion.sizes) // portion.size
        if norm and rows < width == norm["weight"].size:
            norm["weight"] = portion.take(norm["weight"], 0)
            intercept(norm, partial(_rms_norm, norm, width * portion.copies, share.tp_group))


def _rms_norm(
    norm: Any, divisor: int, tp_group: TensorParallelGroup, _: Any, x: mx.array
) -> mx.array:
    wide = x.astype(mx.float32)
    term = wide.square().sum(-1, keepdims=True) / divisor
    mean = redistribute(term, Partial(), Replicate(), tp_group)
    scaled: mx.array = wide * mx.rsqrt(mean + norm.eps) * norm.weight
    return scaled.astype(x.dtype)


def _slice_qkvg(block: Any, share: _Share) -> None:
    queries = block.n_heads * block.head_dim, share.query
    keys = block.n_kv_heads * block.head_dim, share.kv
    slicing.slice_fused(block.qkvg_proj, [queries, keys, keys, queries])


def _slice_gated_delta(block: Any, share: _Share) -> None:
    keys, values = (block.key_dim, share.kv), (block.value_dim, share.query)
    for module in (block.in_proj_qkv, block.conv1d):
        slicing.slice_fused(module, [keys, keys, values])
    block.key_dim = share.kv.size * block.head_k_dim
    block.value_dim = share.query.size * block.head_v_dim
    block.conv1d.groups = block.conv_dim = 2 * block.key_dim + block.value_dim


def _slice_kimi_delta(block: Any, share: _Share) -> None:
    for module in (block.qkv_proj, block.qkv_conv.conv):
        slicing.slice_fused(module, [(block.projection_dim, share.query)] * 3)
    if "fbg_a_proj" in block:  # a value for each head, between two low-rank inputs of all heads
        low_rank = block.head_dim, WHOLE
        slicing.slice_fused(block.fbg_a_proj, [low_rank, (block.num_heads, share.query), low_rank])
    block.projection_dim = share.query.size * block.head_dim
    block.qkv_conv.conv.groups = 3 * block.projection_dim


def _count_output_groups(block: Any, share: _Share) -> None:
    block.o_groups = block.o_groups * share.query.size // sum(share.query.sizes)
    if "_group_ids" in block:
        block["_group_ids"] = block["_group_ids"][:, : block.o_groups]


@dataclass(frozen=True)
class _Attention:
    """Which weights follow which heads. A block need not have all of them."""

    output: str = "o_proj"
    query_counts: tuple[str, ...] = ("n_heads", "num_heads", "num_attention_heads")
    kv_counts: tuple[str, ...] = ()  # none: each query head has keys and values of its own
    by_query: tuple[str, ...] = ()
    by_kv: tuple[str, ...] = ()
    stacked: tuple[str, ...] = ()  # entries for each query head, or for each group of them
    slice_rest: Callable[[Any, _Share], None] | None = None  # runs before the counts change


_KV_COUNTS = ("n_kv_heads", "num_kv_heads", "num_key_value_heads")
_RATIOS = ("repeats", "num_key_value_groups")
_LATENT = _Attention(  # MLA, whose latent and cache stay whole
    by_query=("q_proj", "q_b_proj", "kv_b_proj", "g_proj"), stacked=("embed_q", "unembed_out")
)

_ATTENTION = {  # by a weight that only this kind has
    "k_proj": _Attention(
        # MiniMax M3 has an index head for each KV head.
        kv_counts=(*_KV_COUNTS, "index_n_heads", "index_heads"),
        by_query=("q_proj", "g_proj"),
        by_kv=("k_proj", "v_proj", "index_q_proj"),
        stacked=("sinks", "attention_sink_bias"),
        slice_rest=_slice_wide_norms,
    ),
    "qkvg_proj": _Attention(kv_counts=_KV_COUNTS, slice_rest=_slice_qkvg),
    "kv_a_proj_with_mqa": _LATENT,
    "qkv_a_proj": _LATENT,
    # DeepSeek V4's one KV head stays whole, and its output is projected in groups of heads.
    "o_a_proj": _Attention(
        output="o_b_proj",
        by_query=("q_b_proj",),
        stacked=("o_a_proj", "sinks"),
        slice_rest=_count_output_groups,
    ),
    "wo_a": _Attention(
        output="wo_b",
        by_query=("wq_b",),
        stacked=("wo_a", "attn_sink"),
        slice_rest=_count_output_groups,
    ),
    "in_proj_qkv": _Attention(  # gated delta, where value heads play the part of query heads
        output="out_proj",
        query_counts=("num_v_heads",),
        kv_counts=("num_k_heads",),
        by_query=("in_proj_z", "in_proj_a", "in_proj_b"),
        stacked=("dt_bias", "A_log"),
        slice_rest=_slice_gated_delta,
    ),
    "qkv_conv": _Attention(  # Kimi's delta attention
        by_query=("f_b_proj", "g_proj", "g_b_proj", "b_proj"),
        stacked=("dt_bias", "A_log"),
        slice_rest=_slice_kimi_delta,
    ),
}


def slice_attention(block: Any, sharding: Sharding) -> bool:
    """Return False if the block stays whole: it is no attention, or has too few heads to divide."""
    kind = next((kind for marker, kind in _ATTENTION.items() if marker in block), None)
    share = kind and _share_of(block, kind, sharding)
    if not kind or not share:
        return False
    slicing.slice_inputs(block[kind.output], share.query, sharding.tp_group)
    for names, portion in ((kind.by_query, share.query), (kind.by_kv, share.kv)):
        for name in _present(block, names):
            slicing.slice_outputs(block[name], portion)
    for name in _present(block, kind.stacked):
        slicing.slice_stack(block, name, share.query)
    if kind.slice_rest:
        kind.slice_rest(block, share)
    counts = {
        kind.query_counts: share.query.size,
        kind.kv_counts: share.kv.size,
        _RATIOS: share.query.size // share.kv.size,
    }
    for names, count in counts.items():
        for name in (name for name in names if hasattr(block, name)):
            setattr(block, name, count)
    return True


def _share_of(block: Any, kind: _Attention, sharding: Sharding) -> _Share | None:
    query_heads = _count(block, kind.query_counts)
    kv_heads = _count(block, kind.kv_counts) if kind.kv_counts else query_heads
    output, groups = block[kind.output], getattr(block, "o_groups", query_heads)
    whole_groups = whole_group_heads(
        slicing.input_size(output) // groups, sharding.input_unit(output)
    )
    unit = whole_groups * query_heads // groups
    heads = divide_heads(query_heads, kv_heads, unit, sharding.shares, sharding.layer_index)
    if heads is None:
        return None
    rank = sharding.tp_group.rank
    query, kv = [member.query for member in heads], [member.kv for member in heads]
    return _Share(Portion.of(query, rank), Portion.of(kv, rank), sharding.tp_group)


def _count(block: Any, names: tuple[str, ...]) -> int:
    return int(next(getattr(block, name) for name in names if hasattr(block, name)))


def _present(block: Any, names: tuple[str, ...]) -> Iterator[str]:
    return (name for name in names if name in block)

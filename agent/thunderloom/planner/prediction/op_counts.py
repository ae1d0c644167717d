"""Counts the bytes read, FLOPs and kernel launches of a step. `NodeRates` turns them into time."""

from functools import lru_cache
from math import hypot, log2
from typing import NamedTuple

from thunderloom.domain.model import AttentionSpec, Experts, LayerSpec, LayerWork, ModelSpec
from thunderloom.domain.shares import apportion, divide_heads

# The fused kernel loads a cached key and value again for each query head, mostly from on-chip
# memory. This many loads take as long as one from RAM, and a narrow head costs a full one.
LOADS_PER_READ = 6
KERNELS_PER_EXPERT = 1.7  # each chosen expert is a separate, small read, which starts slowly
PADDING_ROWS = 12  # a GPU multiplies whole tiles of tokens, and each expert's last is part empty
_TILED_TOKENS = 16  # fewer are multiplied one by one
_NARROWEST_HEAD_BYTES = 512
FLOPS_PER_BYTE = 32  # an Apple GPU's arithmetic in the time that it reads one byte
_SCORE_BYTES = 16  # unfused attention writes and reads each score four times, in 16 bits
_SORT_BLOCK = 1024  # Metal's top-k is a full sort: blocks of this many, and then merge passes
_SORT_KERNELS, _MERGE_KERNELS = 10, 2  # with the index's scores and the gathers; and for each pass
_OUTPUT_KERNELS = 4  # the final norm, the logits, their normalisation and sampling
_ROTATION_LAYERS = (
    8  # leftover heads rotate from layer to layer, and this many layers show the pattern
)


class StepShape(NamedTuple):
    rows: int  # sequences in the batch
    tokens: int  # new tokens in each row
    context: float  # tokens already in each row's cache


class OpCounts(NamedTuple):
    weight_bytes: float = 0.0
    cache_bytes: float = 0.0  # effective: what could be read in the time that attention takes
    flops: float = 0.0  # without the first token's, which overlap with reading the weights
    kernels: float = 0.0
    padding_flops: float = 0.0  # spent on the empty rows of tiles; a profile's rate includes them


class ShardFractions(NamedTuple):
    """The fractions of a layer's query heads, KV heads and MLP that one member of a stage runs."""

    query: float = 1.0
    kv: float = 1.0
    mlp: float = 1.0


def heads_of(spec: ModelSpec, layer: LayerSpec) -> AttentionSpec:
    return layer.attention or spec.attention


def kernels_of(layer: LayerSpec) -> float:
    experts = layer.work.experts
    return layer.work.kernels + (KERNELS_PER_EXPERT * experts.per_token if experts else 0)


def experts_read(experts: Experts, tokens: int) -> float:
    """The fraction of a layer's routed experts that at least one of these tokens chooses."""
    return float(1 - (1 - experts.per_token / experts.count) ** tokens)


@lru_cache(maxsize=4096)
def shardings(
    heads: AttentionSpec, mlp_units: int | None, shares: tuple[int, ...]
) -> tuple[tuple[tuple[ShardFractions, ...], float], ...]:
    """Each way in which a stage's layers are sharded, with the fraction of layers that use it."""
    ways = [_shard(heads, mlp_units, shares, turn) for turn in range(_ROTATION_LAYERS)]
    return tuple((way, ways.count(way) / _ROTATION_LAYERS) for way in dict.fromkeys(ways))


def attention_counts(
    layer: LayerSpec, heads: AttentionSpec, token_bytes: int, part: ShardFractions, step: StepShape
) -> OpCounts:
    """The counts for a layer without its MLP. `token_bytes` is its KV cache per token."""
    others = layer.query_bytes * (1 - part.query) + layer.kv_bytes * (1 - part.kv)
    own_bytes = _dense_bytes(layer) - _dense_mlp_bytes(layer) - others
    flops = _flops(own_bytes * _parameters_per_byte(layer), step)
    cache_bytes = 2.0 * layer.state_bytes * part.kv  # read and written
    kernels = kernels_of(layer)
    if token_bytes:
        density = _entries_per_token(layer, heads)
        seen = density * min(step.context + step.tokens / 2, layer.cache_window or float("inf"))
        query_heads = heads.query_heads * part.query
        held_bytes = token_bytes / density * (1 if heads.shared_cache else part.kv)
        if step.tokens == 1:
            packed = token_bytes < layer.cache_bytes_per_token
            attended, choice = seen, layer.work.selection
            if choice and seen > choice.tokens:
                attended = choice.tokens
                if choice.heads:
                    scanned = 4 * choice.head_size + choice.heads * _unfused_bytes(choice.head_size)
                    cache_bytes += seen * scanned
                    kernels += _SORT_KERNELS + _MERGE_KERNELS * max(0.0, log2(seen / _SORT_BLOCK))
            cache_bytes += attended * _decode_bytes(layer.work, query_heads, held_bytes, packed)
        else:
            cache_bytes += seen * held_bytes
            flops += step.rows * seen * _prefill_flops(layer, query_heads, step.tokens)
    return OpCounts(own_bytes, step.rows * cache_bytes, flops, kernels)


def mlp_counts(layer: LayerSpec, step: StepShape) -> OpCounts:
    weight_bytes: float = _dense_mlp_bytes(layer)
    parameters = weight_bytes * _parameters_per_byte(layer)
    padding_flops = 0.0
    if experts := layer.work.experts:
        read = experts_read(experts, step.rows * step.tokens)
        weight_bytes += experts.weight_bytes * read
        parameters += experts.parameters * experts.per_token / experts.count
        if step.tokens > _TILED_TOKENS:
            padding_flops = 2 * experts.parameters * read * PADDING_ROWS
    return OpCounts(weight_bytes, flops=_flops(parameters, step), padding_flops=padding_flops)


def output_head_counts(spec: ModelSpec, fraction: float, rows: int) -> OpCounts:
    flops = _flops(spec.vocab_size * spec.hidden_size * fraction, StepShape(rows, 1, 0))
    return OpCounts(spec.head_bytes * fraction, flops=flops, kernels=_OUTPUT_KERNELS)


def attention_flops(spec: ModelSpec, layer: LayerSpec, context: float) -> tuple[float, float]:
    """A prefill chunk's attention arithmetic: once for the chunk, and for each of its tokens."""
    if not layer.cache_bytes_per_token:
        return 0.0, 0.0
    heads = heads_of(spec, layer)
    seen = _entries_per_token(layer, heads) * min(context, layer.cache_window or context)
    once, with_one = (seen * _prefill_flops(layer, heads.query_heads, n) for n in (0, 1))
    return once, with_one - once


def _shard(
    heads: AttentionSpec, mlp_units: int | None, shares: tuple[int, ...], turn: int
) -> tuple[ShardFractions, ...]:
    units = (apportion(mlp_units, shares, turn) if mlp_units else None) or shares
    mlps = [count / sum(units) for count in units]
    cuts = divide_heads(heads.query_heads, heads.kv_heads, heads.query_unit, shares, turn)
    if cuts is None:
        return tuple(ShardFractions(mlp=mlp) for mlp in mlps)
    return tuple(
        ShardFractions(len(cut.query) / heads.query_heads, len(cut.kv) / heads.kv_heads, mlp)
        for cut, mlp in zip(cuts, mlps, strict=True)
    )


def _entries_per_token(layer: LayerSpec, heads: AttentionSpec) -> float:
    """Below 1 where several tokens are compressed into one entry, which is both key and value."""
    if not heads.shared_cache or layer.work.latent_width:
        return 1.0
    return min(1.0, layer.cache_bytes_per_token / layer.work.head_width)


def _decode_bytes(work: LayerWork, query_heads: float, held_bytes: float, packed: bool) -> float:
    """The effective bytes of attending to one cached entry."""
    if work.latent_width:  # it is both key and value, so it is read and multiplied twice
        return 2 * held_bytes + query_heads * _unfused_bytes(2 * work.latent_width)
    loads = query_heads * max(2 * work.head_width, _NARROWEST_HEAD_BYTES) / LOADS_PER_READ
    if packed:  # a quantised cache has no fused kernel
        return held_bytes + loads + query_heads * _SCORE_BYTES
    return hypot(held_bytes, loads)


def _unfused_bytes(width: int) -> float:
    return 2 * width / FLOPS_PER_BYTE + _SCORE_BYTES


def _prefill_flops(layer: LayerSpec, query_heads: float, tokens: int) -> float:
    """Prefill FLOPs per attended token. MLA also recomputes keys and values for each chunk."""
    work = layer.work
    index = work.selection.heads * work.selection.head_size if work.selection else 0
    return 2 * (query_heads * work.head_width * (tokens + work.latent_width) + tokens * index)


def _flops(parameters: float, step: StepShape) -> float:
    return 2 * parameters * (step.rows * step.tokens - 1)


def _dense_bytes(layer: LayerSpec) -> int:
    """The weights that every token reads in full."""
    experts = layer.work.experts
    return layer.weight_bytes - layer.work.lookup_bytes - (experts.weight_bytes if experts else 0)


def _dense_mlp_bytes(layer: LayerSpec) -> int:
    experts = layer.work.experts
    return max(0, layer.mlp_bytes - (experts.weight_bytes if experts else 0))


def _parameters_per_byte(layer: LayerSpec) -> float:
    """Of the weights outside the experts, which may be quantised differently."""
    experts, size = layer.work.experts, _dense_bytes(layer)
    parameters = layer.work.parameters - (experts.parameters if experts else 0)
    return parameters / size if size else 0.0

"""Counts the bytes read, FLOPs and kernel launches of a step. `NodeRates` turns them into time."""

from functools import lru_cache
from math import hypot
from typing import NamedTuple

from thunderloom.domain.model import AttentionSpec, LayerSpec, LayerWork, ModelSpec
from thunderloom.domain.shares import apportion, divide_heads

# The fused kernel loads a cached key and value again for each query head, mostly from on-chip
# memory. This many loads take as long as one from RAM, and a narrow head costs a full one.
LOADS_PER_READ = 6
_NARROWEST_HEAD_BYTES = 512
_FLOPS_PER_BYTE = 32  # an Apple GPU's arithmetic in the time that it reads one byte
_SCORE_BYTES = 16  # unfused attention writes and reads each score four times, in 16 bits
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


class ShardFractions(NamedTuple):
    """The fractions of a layer's query heads, KV heads and MLP that one member of a stage runs."""

    query: float = 1.0
    kv: float = 1.0
    mlp: float = 1.0


def heads_of(spec: ModelSpec, layer: LayerSpec) -> AttentionSpec:
    return layer.attention or spec.attention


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
    if token_bytes:
        seen = min(step.context + step.tokens / 2, layer.cache_window or float("inf"))
        query_heads = heads.query_heads * part.query
        held_bytes = token_bytes * (1 if heads.shared_cache else part.kv)
        if step.tokens == 1:
            packed = token_bytes < layer.cache_bytes_per_token
            cache_bytes += _decode_bytes(layer.work, query_heads, held_bytes, seen, packed)
        else:
            cache_bytes += seen * held_bytes
            flops += step.rows * seen * _prefill_flops(layer, query_heads, step.tokens)
    return OpCounts(own_bytes, step.rows * cache_bytes, flops, layer.work.kernels)


def mlp_counts(layer: LayerSpec, step: StepShape) -> OpCounts:
    weight_bytes: float = _dense_mlp_bytes(layer)
    parameters = weight_bytes * _parameters_per_byte(layer)
    if experts := layer.work.experts:
        used = experts.per_token / experts.count
        weight_bytes += experts.weight_bytes * (1 - (1 - used) ** (step.rows * step.tokens))
        parameters += experts.parameters * used
    return OpCounts(weight_bytes, flops=_flops(parameters, step))


def output_head_counts(spec: ModelSpec, fraction: float, rows: int) -> OpCounts:
    flops = _flops(spec.vocab_size * spec.hidden_size * fraction, StepShape(rows, 1, 0))
    return OpCounts(spec.head_bytes * fraction, flops=flops, kernels=_OUTPUT_KERNELS)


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


def _decode_bytes(
    work: LayerWork, query_heads: float, held_bytes: float, seen: float, packed: bool
) -> float:
    if not work.latent_width:
        loads = query_heads * max(2 * work.head_width, _NARROWEST_HEAD_BYTES) / LOADS_PER_READ
        if packed:  # a quantised cache has no fused kernel
            return seen * (held_bytes + loads + query_heads * _SCORE_BYTES)
        return seen * hypot(held_bytes, loads)
    # The latent is both key and value, so it is read and multiplied twice.
    attended = 2 * held_bytes + query_heads * _unfused_bytes(2 * work.latent_width)
    if (choice := work.selection) and seen > choice.tokens:
        scanned = 4 * choice.head_size + choice.heads * _unfused_bytes(choice.head_size)
        return choice.tokens * attended + seen * scanned
    return seen * attended


def _unfused_bytes(width: int) -> float:
    return 2 * width / _FLOPS_PER_BYTE + _SCORE_BYTES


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

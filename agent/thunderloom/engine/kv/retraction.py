"""Takes rejected draft tokens back out of a cache, a different number from each row.

A batch's rows end together, so a row that loses fewer tokens than another is shifted. A sliding
window still holds all that it needs after one step. Recurrent state is computed again.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import mlx.core as mx

from thunderloom.engine.kv.attention import make_attention_leaf
from thunderloom.engine.split.cache_kinds import Kind, capacity, kind_of
from thunderloom.engine.split.stage_cache import StageCache


def retract_leaves(cache: StageCache, counts: Sequence[int]) -> list[Any]:
    """The leaves without each row's last tokens, which must be fewer than the last step's."""
    if cache.recording is None or not 0 <= min(counts) <= max(counts) < cache.recording.tokens:
        raise ValueError(f"this cache cannot take back {counts} tokens")
    lengths = [length - count for length, count in zip(cache.lengths, counts, strict=True)]
    kept = [cache.recording.tokens - count for count in counts]
    replayed = {id(call.leaf): call.replay(kept) for call in cache.recording.calls}
    return [
        replayed.get(id(leaf), leaf)
        if kind_of(template) is Kind.RECURRENT
        else _shorten(template, leaf, lengths, counts)
        for template, leaf in zip(cache.layout.templates, cache.leaves, strict=True)
    ]


def _shorten(template: Any, leaf: Any, lengths: Sequence[int], counts: Sequence[int]) -> Any:
    if leaf.keys is None:  # a layer that shares another's cache leaves its own empty
        return make_attention_leaf(template, lengths, [])
    arrays, is_full = [leaf.keys, leaf.values], kind_of(template) is Kind.FULL
    end = leaf.offset if kind_of(leaf) is Kind.FULL else leaf._idx
    held = min(max(lengths), capacity(template))
    starts = tuple(end - count - held for count in counts)
    size = leaf.keys.shape[2] if is_full else held  # a full cache keeps its spare room
    if len(set(starts)) > 1:
        arrays = [_shifted(array, starts, size) for array in arrays]
    elif not is_full:
        arrays = [array[..., starts[0] : starts[0] + size, :] for array in arrays]
    return make_attention_leaf(template, lengths, arrays)


def _shifted(array: mx.array, starts: tuple[int, ...], size: int) -> mx.array:
    """`size` tokens of each row, from its own start. Any outside the array are padding."""
    rows, heads, tokens, width = array.shape
    if not width:
        return mx.zeros((rows, heads, size, 0), array.dtype)
    return array.reshape(-1, width)[_sources(starts, size, heads, tokens)]


@lru_cache(maxsize=4)
def _sources(starts: tuple[int, ...], size: int, heads: int, tokens: int) -> mx.array:
    """Most of a stage's leaves share these."""
    positions = mx.clip(mx.array(starts)[:, None, None] + mx.arange(size), 0, tokens - 1)
    return mx.arange(len(starts) * heads).reshape(-1, heads, 1) * tokens + positions

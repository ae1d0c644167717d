"""Merges caches into a batch and splits rows out of one, copying each array once."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache, KVCache, RotatingKVCache

from thunderloom.engine.kv.attention import latest_kv, make_attention_leaf
from thunderloom.engine.split.cache_layout import capacity
from thunderloom.engine.split.stage_cache import StageCache
from thunderloom.planner.memory_model.cache_bytes import GROWTH_TOKENS

_Pick = Callable[[mx.array], mx.array]


def merge_leaves(caches: Sequence[StageCache]) -> list[Any]:
    lengths = [cache.lengths for cache in caches]
    merged = []
    for at, kind in enumerate(caches[0].layout.templates):
        leaves = [cache.leaves[at] for cache in caches]
        if type(kind) is ArraysCache:
            merged.append(_merge_recurrent(leaves, lengths))
        elif type(kind) in (KVCache, RotatingKVCache):
            merged.append(_merge_attention(kind, leaves, lengths))
        else:
            raise ValueError(f"a {type(kind).__name__} cannot join a batch")
    return merged


def split_leaves(cache: StageCache, parts: Sequence[Sequence[int]]) -> list[list[Any]]:
    """Return the leaves of each part. A part is a list of row indices."""
    all_lengths = cache.lengths
    split = []
    for rows in parts:
        pick, lengths = _picker(rows), [all_lengths[row] for row in rows]
        kinds = zip(cache.layout.templates, cache.leaves, strict=True)
        split.append([_take(kind, leaf, pick, lengths) for kind, leaf in kinds])
    if len(parts) > 1:
        by_size = sorted(range(len(parts)), key=lambda index: len(parts[index]))
        for at in cache.layout.attention_leaves:
            _copy_together([split[index][at] for index in by_size])
    return split


def _merge_attention(kind: Any, leaves: Sequence[Any], lengths: Sequence[Sequence[int]]) -> Any:
    rows = [length for own in lengths for length in own]
    window = capacity(kind)
    held = min(max(rows), window)
    room = min(held + GROWTH_TOKENS, window)  # or the next token would copy it all again
    merged: list[mx.array] = []
    first = 0
    for leaf, own in zip(leaves, lengths, strict=True):
        if leaf.keys is not None and (count := min(max(own), window)):
            arrays = latest_kv(leaf, count)
            merged = merged or [
                mx.zeros((len(rows), array.shape[1], room, array.shape[3]), array.dtype)
                for array in arrays
            ]
            for target, array in zip(merged, arrays, strict=True):
                target[first : first + len(own), :, held - count : held] = array
        first += len(own)
    return make_attention_leaf(kind, rows, merged)


def _merge_recurrent(leaves: Sequence[Any], lengths: Sequence[Sequence[int]]) -> Any:
    """Recurrent state starts from zeros, so zeros stand for a row that has no state yet."""
    merged = ArraysCache(len(leaves[0].cache))
    for index, entries in enumerate(zip(*(leaf.cache for leaf in leaves), strict=True)):
        like = next((entry for entry in entries if entry is not None), None)
        if like is not None:
            merged[index] = mx.concatenate(
                [
                    mx.zeros((len(own), *like.shape[1:]), like.dtype) if entry is None else entry
                    for entry, own in zip(entries, lengths, strict=True)
                ]
            )
    return merged


def _take(kind: Any, leaf: Any, pick: _Pick, lengths: Sequence[int]) -> Any:
    if type(kind) is ArraysCache:
        taken: Any = ArraysCache(len(leaf.cache))
        taken.cache = [None if entry is None else pick(entry) for entry in leaf.cache]
        return taken
    count = 0 if leaf.keys is None else min(max(lengths), capacity(kind))
    arrays = latest_kv(leaf, count, spare=type(kind) is KVCache) if count else []
    return make_attention_leaf(kind, lengths, list(map(pick, arrays)))


def _picker(rows: Sequence[int]) -> _Pick:
    first, count = rows[0], len(rows)
    if list(rows) == list(range(first, first + count)):
        return lambda array: mx.contiguous(array[first : first + count])
    indices = mx.array(list(rows))
    return lambda array: array[indices] if array.size else array[:count]  # MLX refuses if empty


def _copy_together(leaves: Sequence[Any]) -> None:
    """Make the last leaf depend on the rest, so that the old batch is freed a layer at a time."""
    filled = [leaf for leaf in leaves if leaf.keys is not None]
    if len(filled) > 1:
        *others, last = filled
        last.keys = mx.depends(last.keys, [leaf.keys for leaf in others])
        last.values = mx.depends(last.values, [leaf.values for leaf in others])

"""Merges caches into a batch and splits rows out of one, copying each array once."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from thunderloom.engine.kv.attention import latest_kv, make_attention_leaf
from thunderloom.engine.split.cache_kinds import Kind, batched_class, capacity, kind_of
from thunderloom.engine.split.stage_cache import StageCache
from thunderloom.planner.memory_model.cache_bytes import GROWTH_TOKENS

_Pick = Callable[[mx.array], mx.array]
_KEYS_AND_VALUES = Kind.FULL, Kind.WINDOW


def merge_leaves(caches: Sequence[StageCache]) -> list[Any]:
    lengths = [cache.lengths for cache in caches]
    merged = []
    for at, template in enumerate(caches[0].layout.templates):
        leaves = [cache.leaves[at] for cache in caches]
        if kind_of(template) is Kind.RECURRENT:
            merged.append(_merge_recurrent(leaves, lengths))
        elif kind_of(template) in _KEYS_AND_VALUES:
            merged.append(_merge_attention(template, leaves, lengths))
        elif batched_class(template):
            merged.append(template.merge(_rows_of(template, leaves, lengths)))
        else:
            raise ValueError(f"a {type(template).__name__} cannot join a batch")
    return merged


def split_leaves(cache: StageCache, parts: Sequence[Sequence[int]]) -> list[list[Any]]:
    """Return the leaves of each part. A part is a list of row indices."""
    all_lengths = cache.lengths
    split = []
    for rows in parts:
        lengths = [all_lengths[row] for row in rows]
        pairs = zip(cache.layout.templates, cache.leaves, strict=True)
        split.append([_take(template, leaf, rows, lengths) for template, leaf in pairs])
    if len(parts) > 1:
        by_size = sorted(range(len(parts)), key=lambda index: len(parts[index]))
        for at in cache.layout.attention_leaves:
            _copy_together([split[index][at] for index in by_size])
    return split


def _merge_attention(template: Any, leaves: Sequence[Any], lengths: Sequence[Sequence[int]]) -> Any:
    rows = [length for own in lengths for length in own]
    window = capacity(template)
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
    return make_attention_leaf(template, rows, merged)


def _merge_recurrent(leaves: Sequence[Any], lengths: Sequence[Sequence[int]]) -> Any:
    """Recurrent state starts from zeros, so zeros stand for a row that has no state yet."""
    merged = type(leaves[0])(len(leaves[0].cache))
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


def _rows_of(template: Any, leaves: Sequence[Any], lengths: Sequence[Sequence[int]]) -> list[Any]:
    """After a move, one empty dummy may stand for all of a batch's rows."""
    return [
        leaf if type(leaf) is type(template) else leaf.extract(row)
        for leaf, own in zip(leaves, lengths, strict=True)
        for row in range(len(own))
    ]


def _take(template: Any, leaf: Any, rows: Sequence[int], lengths: Sequence[int]) -> Any:
    kind, pick = kind_of(template), _picker(rows)
    if kind is Kind.RECURRENT:
        taken = type(template)(len(leaf.cache))
        taken.cache = [None if entry is None else pick(entry) for entry in leaf.cache]
        return taken
    if kind in _KEYS_AND_VALUES:
        count = 0 if leaf.keys is None else min(max(lengths), capacity(template))
        arrays = latest_kv(leaf, count, spare=kind is Kind.FULL) if count else []
        return make_attention_leaf(template, lengths, list(map(pick, arrays)))
    if type(leaf) is type(template):  # already one row
        return leaf
    extracted = list(map(leaf.extract, rows))
    return template.merge(extracted) if len(rows) > 1 else extracted[0]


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

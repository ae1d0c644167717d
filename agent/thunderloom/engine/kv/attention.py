"""Reads and builds the libraries' full-attention and sliding-window caches, batched or not.

Their own `extend`, `filter` and `extract` evaluate arrays to learn lengths that the store already
knows, and copy a batch once for each cache that joins it.
"""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from thunderloom.engine.split.cache_kinds import Kind, batched_class, capacity, kind_of
from thunderloom.planner.memory_model.cache_bytes import GROWTH_TOKENS


def latest_kv(leaf: Any, count: int, spare: bool = False) -> list[mx.array]:
    """The last `count` keys and values, oldest first. `spare` adds the free room after them."""
    end = leaf.offset if kind_of(leaf) is Kind.FULL else leaf._idx
    arrays = leaf.keys, leaf.values
    if count <= end:
        return [array[..., end - count : None if spare else end, :] for array in arrays]
    return [  # a window that has wrapped round
        mx.concatenate([array[..., end - count :, :], array[..., :end, :]], axis=2)
        for array in arrays
    ]


def make_attention_leaf(template: Any, lengths: Sequence[int], arrays: Sequence[mx.array]) -> Any:
    """Build a leaf like the one-row `template`, from arrays laid out as by `latest_kv`.

    Shorter rows are padded on the left. With no arrays, the leaf is empty.
    """
    window = [] if kind_of(template) is Kind.FULL else [template.max_size]
    held = min(max(lengths), capacity(template)) if arrays else 0
    is_batch = len(lengths) > 1
    if is_batch:
        leaf = batched_class(template)(*window, [max(0, held - length) for length in lengths])
    else:
        leaf = type(template)(*window)
    leaf.step = GROWTH_TOKENS
    if arrays:
        leaf.keys, leaf.values = arrays
        leaf.offset = mx.array(list(lengths)) if is_batch else lengths[0]
        if is_batch or window:
            leaf._idx = held
        if is_batch and window:
            leaf._offset = held
    return leaf

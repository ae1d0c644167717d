"""Reads and builds mlx-lm's full-attention and sliding-window caches, batched or not.

Their own `extend`, `filter` and `extract` evaluate arrays to learn lengths that the store already
knows, and copy a batch once for each cache that joins it.
"""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import BatchKVCache, BatchRotatingKVCache, KVCache, RotatingKVCache

from thunderloom.engine.split.cache_layout import capacity
from thunderloom.planner.memory_model.cache_bytes import GROWTH_TOKENS


def latest_kv(leaf: Any, count: int, spare: bool = False) -> list[mx.array]:
    """The last `count` keys and values, oldest first. `spare` adds the free room after them."""
    end = leaf.offset if type(leaf) is KVCache else leaf._idx
    arrays = leaf.keys, leaf.values
    if count <= end:
        return [array[..., end - count : None if spare else end, :] for array in arrays]
    return [  # a window that has wrapped round
        mx.concatenate([array[..., end - count :, :], array[..., :end, :]], axis=2)
        for array in arrays
    ]


def make_attention_leaf(kind: Any, lengths: Sequence[int], arrays: Sequence[mx.array]) -> Any:
    """Build a leaf like the one-row `kind`, from arrays laid out as `latest_kv` returns them.

    Shorter rows are padded on the left. With no arrays, the leaf is empty.
    """
    plain = type(kind) is KVCache
    held = min(max(lengths), capacity(kind)) if arrays else 0
    leaf: Any
    if len(lengths) == 1:
        leaf = KVCache() if plain else RotatingKVCache(kind.max_size)
    else:
        padding = [max(0, held - length) for length in lengths]
        leaf = BatchKVCache(padding) if plain else BatchRotatingKVCache(kind.max_size, padding)
    leaf.step = GROWTH_TOKENS
    if arrays:
        leaf.keys, leaf.values = arrays
        leaf.offset = lengths[0] if len(lengths) == 1 else mx.array(list(lengths))
        if type(leaf) is not KVCache:
            leaf._idx = held
        if type(leaf) is BatchRotatingKVCache:
            leaf._offset = held
    return leaf

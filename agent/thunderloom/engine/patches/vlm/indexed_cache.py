"""Keeps sparse attention's index keys in an ordinary KV cache, beside the keys and values.

Qwen4 and MiniMax M3 have cache classes that hold both. The store could only copy those whole, for
every prefix and before every draft. Two ordinary caches form blocks, batches and quantised caches.
"""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import KVCache

from thunderloom.engine.intercept import intercept


def separate_index_keys(model: Any) -> None:
    def make_cache(original: Callable[[], list[Any]]) -> list[Any]:
        return [
            IndexedCache(KVCache(), KVCache()) if hasattr(cache, "index_keys") else cache
            for cache in original()
        ]

    intercept(model, make_cache, "make_cache")


class IndexedCache:
    """Stands for the first of its caches, and has both families' methods for the second."""

    def __init__(self, attention: Any, index: Any) -> None:
        self.caches = attention, index

    def __getattr__(self, name: str) -> Any:
        if name == "caches":  # `copy` asks for attributes before it has set any
            raise AttributeError(name)
        return getattr(self.caches[0], name)

    @property
    def index_offset(self) -> int:
        return int(self.caches[1].size())

    @property
    def index_block_keys(self) -> None:
        """Qwen4's block summaries are not kept, as they are not for mlx-vlm's padded batches."""

    @index_block_keys.setter
    def index_block_keys(self, _: mx.array) -> None:
        pass

    def update_index_and_fetch(self, keys: mx.array) -> mx.array:
        """MiniMax M3's method."""
        fetched: mx.array = self.caches[1].update_and_fetch(keys, keys[..., :0])[0]
        return fetched

    def update_indexer(self, keys: mx.array, _: mx.array) -> tuple[mx.array, mx.array]:
        """Qwen4's method, which also returns the keys' positions. Those of text are consecutive."""
        keys = self.update_index_and_fetch(keys[:, None])[:, 0]
        rows, held, _width = keys.shape
        first = mx.array(self.caches[1].offset).reshape(-1, 1) - held
        return keys, mx.broadcast_to(first + mx.arange(held), (rows, held))

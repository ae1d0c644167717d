"""Lets MiniMax M3 run a batch of sequences of unequal length.

Its sparse attention chooses blocks of keys, which mlx-lm counts from the start of the cache. A
shorter row's padding would shift its blocks, so each row chooses from its own keys alone.
"""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept


def choose_blocks_by_row(attention: Any) -> None:
    intercept(attention, partial(_block_mask, attention), "_block_mask")


def _block_mask(
    attention: Any, call: Callable[..., Any], x: mx.array, mask: Any, offset: Any, cache: Any
) -> Any:
    paddings = cache.left_padding.tolist() if hasattr(cache, "left_padding") else ()
    if not any(paddings):
        return call(x, mask, offset, cache)
    fetched: list[mx.array] = []

    def update_and_fetch(*new: mx.array) -> list[mx.array]:
        fetched.extend(cache.update_and_fetch(*new))
        return fetched

    # This call stores the index keys. Its own choice is never evaluated.
    if call(x, mask, offset, SimpleNamespace(update_and_fetch=update_and_fetch)) is mask:
        return mask  # even the longest row keeps all its blocks

    def row_mask(row: int, padding: int) -> mx.array:
        own = slice(row, row + 1)
        keys = fetched[0][own, :, padding:]
        stored = SimpleNamespace(update_and_fetch=lambda *_: (keys, None))
        kept = call(x[own], mask[own, ..., padding:], offset[own], stored)
        kept = mx.broadcast_to(kept, (1, attention.num_attention_heads, *kept.shape[2:]))
        return mx.pad(kept, [(0, 0), (0, 0), (0, 0), (padding, 0)])

    return mx.concatenate([row_mask(row, padding) for row, padding in enumerate(paddings)])

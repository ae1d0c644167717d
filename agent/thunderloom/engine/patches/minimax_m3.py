"""Lets MiniMax M3 run a batch of sequences of unequal length.

Its sparse attention chooses blocks of keys, which both libraries count from the start of the
cache. A shorter row's padding would shift its blocks, so each row chooses from its own keys.
"""

from collections.abc import Callable
from functools import partial
from itertools import starmap
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import mlx.core as mx

from thunderloom.engine.intercept import intercept


class _Choice(NamedTuple):
    """One row's blocks, counted from its first key."""

    padding: int
    blocks: mx.array | None  # None if it keeps them all
    positions: mx.array


class _IndexKeys:
    """Stands for a cache: it remembers the keys that it fetched, to serve each row's from them."""

    def __init__(self, update: Callable[..., Any]) -> None:
        self._update = update

    def update_and_fetch(self, *new: mx.array) -> Any:
        self._keys, values = self._update(*new)
        return self._keys, values

    def update_index_and_fetch(self, new: mx.array) -> mx.array:
        self._keys = self._update(new)
        return cast(mx.array, self._keys)

    def of_row(self, row: int, padding: int) -> SimpleNamespace:
        keys = self._keys[row : row + 1, :, padding:]
        return SimpleNamespace(
            update_and_fetch=lambda *_: (keys, None), update_index_and_fetch=lambda _: keys
        )


def choose_blocks_by_row(attention: Any) -> None:
    """For mlx-lm, which masks the blocks that were not chosen."""
    intercept(attention, partial(_block_mask, attention), "_block_mask")


def attend_by_row(attention: Any) -> None:
    """For mlx-vlm, which reads only the chosen blocks. The projections still run as a batch."""
    if attention.indexer:
        intercept(attention.indexer, _choose_blocks)
        intercept(attention, partial(_attend, attention), "_sparse_prefill_attention")


def mask_by_cache(model: Any) -> None:
    """mlx-vlm gives a batch's first step a padding mask, which then replaces the causal one."""
    intercept(model, lambda call, tokens, cache, **_: call(tokens, cache=cache))


def _paddings(cache: Any) -> Any:
    return cache.left_padding.tolist() if hasattr(cache, "left_padding") else ()


def _block_mask(
    attention: Any, call: Callable[..., Any], x: mx.array, mask: Any, offset: Any, cache: Any
) -> Any:
    if not any(paddings := _paddings(cache)):
        return call(x, mask, offset, cache)
    keys = _IndexKeys(cache.update_and_fetch)
    # This call stores the index keys. Its own choice is never evaluated.
    if call(x, mask, offset, keys) is mask:
        return mask  # even the longest row keeps all its blocks

    def row_mask(row: int, padding: int) -> mx.array:
        own = slice(row, row + 1)
        kept = call(x[own], mask[own, ..., padding:], offset[own], keys.of_row(row, padding))
        kept = mx.broadcast_to(kept, (1, attention.num_attention_heads, *kept.shape[2:]))
        return mx.pad(kept, [(0, 0), (0, 0), (0, 0), (padding, 0)])

    return mx.concatenate([row_mask(row, padding) for row, padding in enumerate(paddings)])


def _choose_blocks(
    call: Callable[..., Any],
    x: mx.array,
    rope: Any,
    offset: Any,
    cache: Any,
    start: int,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if not any(paddings := _paddings(cache)):
        return call(x, rope, offset, cache, start, *args, **kwargs)
    keys = _IndexKeys(cache.update_index_and_fetch)
    blocks, *rest = call(x, rope, offset, keys, start, *args, **kwargs)

    def choose(row: int, padding: int) -> _Choice:
        own, stored = slice(row, row + 1), keys.of_row(row, padding)
        chosen, _, positions = call(x[own], rope, offset[own], stored, start - padding, None, None)
        return _Choice(padding, chosen, positions)

    return None if blocks is None else list(starmap(choose, enumerate(paddings))), *rest


def _attend(
    attention: Any,
    prefill: Callable[..., Any],
    queries: mx.array,
    keys: mx.array,
    values: mx.array,
    choices: list[_Choice] | mx.array,
    *args: Any,
) -> Any:
    if not isinstance(choices, list):
        return prefill(queries, keys, values, choices, *args)

    def attend(row: int, choice: _Choice) -> Any:
        own, (padding, blocks, positions) = slice(row, row + 1), choice
        inputs = queries[own], keys[own, :, padding:], values[own, :, padding:]
        mask = "causal"
        if blocks is not None:
            for sparse in (prefill, attention._sparse_decode_attention):  # either may decline
                if (output := sparse(*inputs, blocks, None, positions)) is not None:
                    return output
            length = keys.shape[2] - padding
            mask = attention.indexer.build_block_mask(blocks, None, length, keys.dtype, positions)
        return mx.fast.scaled_dot_product_attention(*inputs, scale=attention.scale, mask=mask)

    return mx.concatenate(list(starmap(attend, enumerate(choices))))

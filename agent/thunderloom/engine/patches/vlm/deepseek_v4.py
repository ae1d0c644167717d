"""DeepSeek V4's compressed attention, made independent of how the tokens fall into steps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import ArraysCache

from thunderloom.engine.intercept import intercept


def overlap_across_steps(model: Any) -> None:
    """At ratio 4, a compressed entry pools its own group of tokens and the group before.

    mlx-vlm leaves the earlier group out of a step's first entry, and so out of every entry that is
    made while decoding. Here each such compressor also remembers its last group's projections.
    """

    def make_cache(original: Callable[[], list[Any]]) -> list[Any]:
        caches = original()
        for layer, cache in zip(model.layers, caches, strict=True):
            if _overlaps(layer):
                window, *pools = cache.caches
                cache.caches = window, *(_OverlappingPool(pool, ArraysCache(1)) for pool in pools)
        return caches

    intercept(model, make_cache, "make_cache")
    for layer in filter(_overlaps, model.layers):
        for compressor in (layer.attn.compressor, layer.attn.indexer.compressor):
            intercept(compressor, partial(_compress, compressor))


def select_exactly(model: Any) -> None:
    """Past 4,096 tokens mlx-vlm scores only the best blocks of entries, which DeepSeek does not."""
    for layer in filter(_overlaps, model.layers):
        layer.attn.indexer.index_block = 0


def with_original_names(weights: dict[str, mx.array]) -> dict[str, mx.array]:
    """transformers saves a few tensors under names that mlx-vlm does not know."""
    return {
        name.replace("hc_head.hc_", "hc_head_").replace(".attn.norm.", ".attn.kv_norm."): weight
        for name, weight in weights.items()
    }


def _overlaps(layer: Any) -> bool:
    return "indexer" in layer.attn


class _OverlappingPool:
    def __init__(self, pool: Any, last_group: Any) -> None:
        self.caches = pool, last_group

    def make_mask(self, tokens: int, offset: int | mx.array) -> Any:
        return self.caches[0].make_mask(tokens, offset)


def _compress(
    compressor: Any, _: Any, x: mx.array, cache: _OverlappingPool, offset: int | mx.array
) -> Any:
    """Return all entries so far.

    The first half of a token's projections belongs to the next group's entry. That half is delayed
    by one group, so that the pool's buffer of unfinished groups holds all that an entry needs.
    """
    (pool, last_group), ratio = cache.caches, compressor.compress_ratio
    rows, tokens, _width = x.shape
    ahead, own = mx.split(mx.stack([compressor.wkv(x), compressor.wgate(x)], axis=1), 2, axis=-1)
    earlier = last_group[0]
    if earlier is None:
        earlier = mx.zeros((rows, 2, ratio, compressor.head_dim), ahead.dtype)
    delayed = mx.concatenate([earlier, ahead], axis=2)
    last_group[0] = mx.contiguous(delayed[:, :, tokens:])

    in_first_group = mx.array(offset).reshape(-1, 1, 1) + mx.arange(tokens)[:, None] < ratio
    earlier_gate = mx.where(in_first_group, -mx.inf, delayed[:, 1, :tokens])
    values, gates, first_position = pool.accumulate_windows(
        mx.concatenate([delayed[:, 0, :tokens], own[:, 0]], axis=-1),
        mx.concatenate([earlier_gate, own[:, 1]], axis=-1),
        offset,
    )
    if not values.size:
        return pool.update_and_fetch(mx.zeros((rows, 0, compressor.head_dim), x.dtype))

    def by_entry(array: mx.array) -> mx.array:
        return array.reshape(rows, -1, 2 * ratio, compressor.head_dim)

    bias = compressor.ape.astype(gates.dtype).reshape(2 * ratio, -1)
    weights = mx.softmax(by_entry(gates) + bias, axis=2, precise=True)
    entries = compressor.norm((by_entry(values) * weights).sum(axis=2))
    return pool.update_and_fetch(compressor.rope(entries[:, None], offset=first_position)[:, 0])

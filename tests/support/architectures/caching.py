"""What an architecture's caches can do, found by doing it on stages and comparing with mlx-lm."""

import sys

import mlx.core as mx
import numpy as np

from tests.support.architectures.configs import resized
from tests.support.architectures.pipeline import TOLERANCE, cut
from tests.support.architectures.stores import Feeder, Stores, Texts
from tests.support.architectures.weights import opener
from thunderloom.domain.model import CacheCapabilities
from thunderloom.engine.loop.step import (
    Close,
    Evict,
    KeepBlocks,
    KeepState,
    Mark,
    Merge,
    Open,
    Record,
    Retract,
    Rewind,
    Split,
)

# Of the logits' standard deviation, at the median position, since rounding can tip a discrete
# choice. Unrelated logits are about 3.5 apart.
QUANTISED_TOLERANCE = 0.25

# The pool's heads are narrower than any quantisation group. And a tiny model that drops one of its
# few experts or tokens for another changes altogether, so nearly all are chosen.
_WIDE = {
    **dict.fromkeys(("head_dim", "global_head_dim", "kv_channels", "hidden_size_per_head"), 32),
    **dict.fromkeys(("hidden_size", "hidden_dim", "n_embd", "d_model", "model_dim"), 128),
    **dict.fromkeys(("swa_head_dim", "qk_rope_head_dim"), 32),
    **dict.fromkeys(("num_experts_per_tok", "num_experts_per_token", "top_k_experts"), 4),
    **dict.fromkeys(("moe_topk", "moe_top_k", "moe_k"), 4),
    "block_dim": 128,
    "index_topk": 12,
}
_FIXED = {"llama4": {"num_experts_per_tok": 1}, "glm5_next": {"qk_rope_head_dim": 0, "head_dim": 0}}


def batch(feeder):
    """Rows of unequal length, one of them empty, join and leave before and after the window."""
    apply, feed, decode = feeder.apply, feeder.feed, feeder.decode
    apply(*(Open(cache=row) for row in range(4)))
    feed(0, [0], 2)
    feed(2, [2], 7)
    feed(3, [3], 1)
    apply(Merge(caches=(0, 1), into=4))
    decode(4, [0, 1], 4)
    apply(Merge(caches=(2, 4, 3), into=5))
    decode(5, [2, 0, 1, 3], 2)
    apply(Split(cache=5, into={6: (3, 0), 7: (2,)}))
    decode(6, [3, 2], 2)
    feed(7, [1], 3)
    apply(Merge(caches=(6, 7), into=8), Split(cache=8, into={9: (1, 2)}))
    decode(9, [2, 1], 2)


def prefill_together(feeder):
    """Prompts share a chunk, from empty caches and from unequal ones, and then part."""
    apply, feed = feeder.apply, feeder.feed
    apply(*(Open(cache=row) for row in range(3)), Merge(caches=(0, 1), into=3))
    feed(3, [0, 1], 3)
    feed(2, [2], 1)
    apply(Merge(caches=(3, 2), into=4))
    feed(4, [0, 1, 2], 4)
    apply(Split(cache=4, into={5: (0,), 6: (2,)}))
    feed(5, [0], 2)
    feed(6, [2])


def resume(feeder):
    """A sequence goes on past its blocks and state, starts again from them, and drafts wrongly."""
    apply, feed = feeder.apply, feeder.feed
    apply(Open(cache=0))
    feed(0, [0], 9)
    feed(0, [0])
    apply(KeepState(cache=0, state=0), KeepBlocks(cache=0, start=0, stop=8, blocks=(0, 1)))
    feed(0, [0])
    apply(KeepBlocks(cache=0, start=8, stop=11, blocks=(2,)), Close(cache=0))
    apply(Open(cache=1, length=10, blocks=(0, 1, 2), state=0), Evict(blocks=(0, 1, 2), states=(0,)))
    feeder.positions[0] = 10
    for draft in ([1], [2, 3, 4]):
        apply(Mark(cache=1))
        feeder.stores.step(1, [draft])
        apply(Rewind(cache=1, length=feeder.positions[0]))
        feed(1, [0], 2)
        feed(1, [0])


def retract(feeder):
    """Rows lose different numbers of wrong drafts, before and after the window, and then part."""
    apply, feed, tokens = feeder.apply, feeder.feed, feeder.texts.tokens

    def verify(cache, rows, accepted):
        starts = [feeder.positions[row] for row in rows]
        right = [
            tokens[r, at : at + n].tolist() for r, at, n in zip(rows, starts, accepted, strict=True)
        ]
        apply(Record(cache=cache))
        feeder.stores.step(cache, [row + [1] * (3 - len(row)) for row in right])
        apply(Retract(cache=cache, counts=[3 - count for count in accepted]))
        for row, count in zip(rows, accepted, strict=True):
            feeder.positions[row] += count

    apply(*(Open(cache=row) for row in range(3)))
    for row, count in enumerate((1, 7, 2)):
        feed(row, [row], count)
    verify(1, [1], [2])
    apply(Merge(caches=(0, 1, 2), into=3))
    for accepted in ([3, 1, 2], [1, 3, 3], [2, 2, 2]):
        verify(3, [0, 1, 2], accepted)
        feed(3, [0, 1, 2])
    apply(Split(cache=3, into={4: (0,), 5: (1, 2)}))
    verify(4, [0], [1])
    feed(4, [0], 2)
    feed(5, [1, 2])


def prefill(feeder):
    feeder.apply(Open(cache=0))
    for count in (7, 1, 1, 4):
        feeder.feed(0, [0], count)


def caching(config, plans):
    """The model is cut in each of these ways, and for quantising in the last."""
    open_model = opener(config)
    texts, splits = Texts(open_model()), [cut(open_model, cuts) for cuts in plans]
    joined = [batch, prefill_together] if splits[0][0].rewind_limit == sys.maxsize else [batch]
    batches, resumes = (
        all(exact(script, Stores(shards), texts) for script in scripts for shards in splits)
        for scripts in (joined, [resume])
    )
    scripts = [prefill, *joined * batches, *[resume] * resumes]
    quantises = _quantises(widened(config), plans[-1], scripts)
    return CacheCapabilities(batches=batches, resumes=resumes, quantises=quantises)


def widened(config):
    return resized(config, **_WIDE | _FIXED.get(config["model_type"], {}))


def exact(script, stores, texts):
    return bool(np.max(errors(script, stores, texts)) <= TOLERANCE)


def errors(script, stores, texts):
    """A model that raises on such a cache is as wrong as can be."""
    feeder = Feeder(stores, texts)
    try:
        script(feeder)
    except (ValueError, TypeError, AttributeError, IndexError):
        return [np.inf]
    return feeder.errors


def _quantises(config, cuts, scripts):
    open_model = opener(config)
    texts, shards = Texts(open_model()), cut(open_model, cuts)
    limit = QUANTISED_TOLERANCE * np.std(texts.logits[np.isfinite(texts.logits)])
    for script in scripts:
        stores = Stores(shards, kv_bits=8)
        found = errors(script, stores, texts)
        if not (np.isfinite(found).all() and np.median(found) <= limit):
            return False
        if script is prefill and not any(map(_is_packed, stores.stores)):
            return False
    return True


def _is_packed(store):
    return any(array.dtype == mx.uint32 for array in store.cache(0).arrays())

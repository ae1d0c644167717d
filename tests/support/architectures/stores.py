"""Stages that keep their caches in stores, beside mlx-lm running each sequence alone."""

import mlx.core as mx
import numpy as np

from tests.support.architectures.pipeline import whole_logits
from tests.support.architectures.pool import VOCABULARY
from thunderloom.engine.kv.store import KVStore

BLOCK_TOKENS = 4


class Stores:
    def __init__(self, shards, kv_bits=None, block_tokens=BLOCK_TOKENS):
        self.shards = shards
        self.stores = [KVStore(shard, block_tokens, kv_bits) for shard in shards]

    def apply(self, *operations):
        """They stay unevaluated until the next step, as in a worker."""
        for store in self.stores:
            for operation in operations:
                store.apply(operation)

    def step(self, number, rows):
        arrays, kept, tokens = [], [], mx.array(rows)
        for shard, store in zip(self.shards, self.stores, strict=True):
            cache = store.cache(number)
            arrays = shard.forward(tokens, arrays, cache)
            kept += [cache.arrays(), store.take_unevaluated()]
        mx.eval(arrays, kept)
        return np.array(arrays[0].astype(mx.float32))


class Texts:
    """A few fixed sequences, and mlx-lm's logits for each, computed once."""

    def __init__(self, model, count=4, length=22):
        self.tokens = np.random.default_rng(1).integers(0, VOCABULARY, (count, length))
        self.logits = whole_logits(model, [mx.array(self.tokens)])


class Feeder:
    """Feeds the texts to stores, and notes how far each position's logits are from mlx-lm's."""

    def __init__(self, stores, texts):
        self.stores, self.apply = stores, stores.apply
        self.texts = texts
        self.positions = [0] * len(texts.tokens)
        self.errors = []

    def feed(self, cache, rows, count=1):
        """The next `count` tokens of each text in `rows`."""
        spans = [(row, slice(self.positions[row], self.positions[row] + count)) for row in rows]
        logits = self.stores.step(cache, [self.texts.tokens[span].tolist() for span in spans])
        expected = np.stack([self.texts.logits[span] for span in spans])
        with np.errstate(invalid="ignore"):  # some models rule tokens out with an infinite logit
            errors = np.where(logits == expected, 0, np.abs(logits - expected))
        self.errors += errors.max(axis=-1).ravel().tolist()
        for row in rows:
            self.positions[row] += count

    def decode(self, cache, rows, steps):
        for _ in range(steps):
            self.feed(cache, rows)

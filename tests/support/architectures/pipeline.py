"""Stages in one process, joined by nothing but bytes, and their comparison with the whole model."""

from itertools import accumulate, pairwise

import mlx.core as mx
import numpy as np
from mlx_lm.models.cache import make_prompt_cache

from tests.support.architectures.pool import VOCABULARY
from thunderloom.engine.split.model_shard import ModelShard

# A prompt in chunks, one of them wider than any window, decoding, and then a second turn.
STEP_SIZES = (2, 1, 7, 3, 1, 1, 4, 1)
TOLERANCE = 1e-4
MOST_ARRAYS = 16

_TOKENS = mx.array(np.random.default_rng(0).integers(0, VOCABULARY, (2, sum(STEP_SIZES))))
_STEPS = [_TOKENS[:, start:stop] for start, stop in pairwise(accumulate(STEP_SIZES, initial=0))]
_DETOURS = {1: _TOKENS[:, -2:], 5: _TOKENS[:, :1]}  # fed before these steps, then taken back


class Pipeline:
    def __init__(self, shards):
        self.stages = [(shard, shard.new_cache()) for shard in shards]
        self.rewind_limit = min(shard.rewind_limit for shard in shards)

    @property
    def length(self):
        return self.stages[0][1].length

    def step(self, tokens):
        arrays = []
        for shard, cache in self.stages:
            outputs = shard.forward(tokens, arrays, cache)
            assert 0 < len(outputs) <= MOST_ARRAYS
            mx.eval(outputs, cache.arrays())
            arrays = [_over_the_wire(output) for output in outputs]
        (logits,) = arrays
        return logits

    def rewind(self, length):
        for _, cache in self.stages:
            cache.rewind(length)


def cut(open_model, cuts):
    """A shard for each range between the cuts, each from a model of its own."""
    models = [open_model() for _ in range(len(cuts) + 1)]
    ranges = pairwise([0, *cuts, len(models[0].layers)])
    return [ModelShard(model, range(*ends)) for model, ends in zip(models, ranges, strict=True)]


def whole_logits(model, steps=_STEPS):
    """From mlx-lm alone."""
    cache = make_prompt_cache(model)
    return _joined([model(tokens, cache=cache) for tokens in steps])


def split_logits(shards):
    pipeline = Pipeline(shards)
    logits = []
    for number, tokens in enumerate(_STEPS):
        length, detour = pipeline.length, _DETOURS.get(number)
        if detour is not None and length + detour.shape[1] < pipeline.rewind_limit:
            pipeline.step(detour)
            pipeline.rewind(length)
        logits.append(pipeline.step(tokens))
    return _joined(logits)


def agree(split, whole, tolerance=TOLERANCE):
    """NaN agrees with nothing."""
    return np.allclose(split, whole, rtol=0, atol=tolerance)


def _joined(logits):
    return np.array(mx.concatenate(logits, axis=1).astype(mx.float32))


def _over_the_wire(array):
    data = bytes(memoryview(mx.contiguous(array)))
    return mx.array(np.frombuffer(data, np.uint8)).view(array.dtype).reshape(array.shape)

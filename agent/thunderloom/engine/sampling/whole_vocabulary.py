"""Draws a token when no top-k narrows the vocabulary: first a block, and then a token in it.

Top-p needs no sort. A token is drawn, and stands if the likelier ones weigh less than p. If they
do not, the draw is repeated among those likelier ones, which hold every token that top-p keeps.
"""

from collections.abc import Sequence
from itertools import count

import mlx.core as mx
import numpy as np

from thunderloom.engine.sampling.filters import Filters, filtered
from thunderloom.engine.sampling.noise import gumbel, noise_keys

BLOCK = 64
_FIRST_BLOCK_ID = 1 << 31  # above any token's, so that a block's noise is its own


def in_blocks(logits: mx.array) -> mx.array:
    if spare := -logits.shape[-1] % BLOCK:
        logits = mx.pad(logits, [(0, 0), (0, spare)], constant_values=-mx.inf)
    return logits.reshape(len(logits), -1, BLOCK)


def pick(rows: mx.array, indices: mx.array) -> mx.array:
    """One item from each row."""
    return rows[mx.arange(len(rows)), indices]


def draw_from_all(
    blocks: mx.array, highest: mx.array, filters: Filters, names: Sequence[str]
) -> mx.array:
    """`highest` is each row's highest logit."""
    scores = (blocks - highest[:, None, None]) * (1 / filters.temperature)
    if filters.top_k or filters.typical_p or filters.epsilon_cutoff or filters.eta_cutoff:
        # These need all that the filters before them left.
        scores = filtered(scores.flatten(1), filters).reshape(blocks.shape)
        scores, filters = scores - scores.max(axis=(1, 2), keepdims=True), Filters()
    weights = _exp(scores)  # the likeliest token weighs 1
    sums = weights.sum(axis=-1)
    nucleus = sums.sum(axis=-1) * filters.top_p
    if filters.min_p:
        weights = weights * (weights >= filters.min_p)
        sums = weights.sum(axis=-1)
    if not filters.top_p:
        return _draw(weights, sums, names)
    return _draw_within(weights, sums, nucleus, names)


def _draw_within(
    weights: mx.array, sums: mx.array, nucleus: mx.array, names: Sequence[str]
) -> mx.array:
    tokens, rows = np.zeros(len(names), np.uint32), np.arange(len(names))
    for attempt in count():
        drawn = _draw(weights, sums, [f"{names[row]}:{attempt}" for row in rows.tolist()])
        weights = weights * (weights > pick(weights.flatten(1), drawn)[:, None, None])
        sums = weights.sum(axis=-1)
        (again,) = np.nonzero(np.array(sums.sum(axis=-1) >= nucleus))  # never for a row of NaN
        tokens[rows] = np.array(drawn)
        if not again.size:
            break
        rows = rows[again]
        weights, sums, nucleus = (array[mx.array(again)] for array in (weights, sums, nucleus))
    return mx.array(tokens)


def _draw(weights: mx.array, sums: mx.array, names: Sequence[str]) -> mx.array:
    keys = noise_keys(names)
    block_ids = mx.arange(sums.shape[-1], dtype=mx.uint32) + mx.array(_FIRST_BLOCK_ID, mx.uint32)
    block = mx.argmax(mx.log(sums) + gumbel(keys, block_ids), axis=-1)
    ids = block[:, None] * BLOCK + mx.arange(BLOCK, dtype=mx.uint32)
    return pick(ids, mx.argmax(mx.log(pick(weights, block)) + gumbel(keys, ids), axis=-1))


def _exp(scores: mx.array) -> mx.array:
    """This may overwrite `scores`. On a CPU, numpy's is vectorised and MLX's may not be."""
    if mx.default_device() != mx.Device(mx.cpu):
        return mx.exp(scores)
    shared = np.array(scores, copy=False)
    np.exp(shared, out=shared)
    return scores

"""The sampler: draws a token for every row of a batch at once.

The vocabulary is cut into blocks, and one pass finds each block's highest logit. The likeliest k
tokens lie in the best k blocks, so nothing else is read again. A row's token depends only on its
own logits and `Draw`, whatever the batch.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import mlx.core as mx
from pydantic import ValidationError

from thunderloom.domain.sampling import Sampling
from thunderloom.engine.sampling.filters import MAX_SORTED, Filters, filtered
from thunderloom.engine.sampling.noise import gumbel, noise_keys
from thunderloom.engine.sampling.whole_vocabulary import BLOCK, draw_from_all, in_blocks, pick

_FALLBACK = Sampling(temperature=0.7, top_p=0.9, top_k=50)
_FEW_LOGITS = 1 << 18  # a second pass over these costs less than the blocks' further operations
_FROM_MODEL = (*Filters._fields, "repetition_penalty")


def model_defaults(generation_config: Mapping[str, Any]) -> Sampling:
    defaults = _FALLBACK
    for name in _FROM_MODEL:
        with suppress(ValidationError):  # one odd value in a config is no reason to refuse it
            given = Sampling.model_validate({name: generation_config.get(name)})
            defaults = with_defaults(given, defaults)
    greedy = generation_config.get("do_sample") is False
    return defaults.model_copy(update={"temperature": 0.0}) if greedy else defaults


def with_defaults(asked: Sampling, defaults: Sampling) -> Sampling:
    unset = {name for name in _FROM_MODEL if getattr(asked, name) is None}
    return asked.model_copy(update=defaults.model_dump(include=unset))


class Draw(NamedTuple):
    """How to choose one token."""

    filters: Filters
    name: str = ""  # of its noise: the seed and the position, so that a replay repeats it


def sample_tokens(logits: mx.array, draws: Sequence[Draw]) -> tuple[mx.array, mx.array]:
    """Return a token for each row, and whether the row holds a NaN.

    Both are lazy, unless a row is sampled from the whole vocabulary.
    """
    alike = defaultdict(list)
    for row, draw in enumerate(draws):
        alike[draw.filters].append(row)
    if len(alike) == 1:
        return _sample_alike(logits, draws)
    parts = [
        _sample_alike(logits[mx.array(rows)], [draws[row] for row in rows])
        for rows in alike.values()
    ]
    order = mx.argsort(mx.array([row for rows in alike.values() for row in rows]))
    tokens, has_nan = (mx.concatenate(list(arrays))[order] for arrays in zip(*parts, strict=True))
    return tokens, has_nan


def _sample_alike(logits: mx.array, draws: Sequence[Draw]) -> tuple[mx.array, mx.array]:
    filters, names, width = draws[0].filters, [draw.name for draw in draws], logits.shape[-1]
    is_narrow = width <= MAX_SORTED
    if logits.size <= _FEW_LOGITS and not filters.temperature:
        return mx.argmax(logits, axis=-1), mx.isnan(logits.max(axis=-1))
    blocks = in_blocks(logits)
    peaks = blocks.max(axis=-1)
    highest = peaks.max(axis=-1)  # NaN if any is
    if not filters.temperature:
        best = mx.argmax(peaks, axis=-1)
        tokens = best * BLOCK + mx.argmax(pick(blocks, best), axis=-1)
    elif 0 < filters.top_k < (width if is_narrow else peaks.shape[-1]):
        ids, scores = _likeliest(blocks, peaks, filters.top_k)
        scores = filtered(scores / filters.temperature, filters) + gumbel(noise_keys(names), ids)
        tokens = pick(ids, mx.argmax(scores, axis=-1))
    else:
        tokens = draw_from_all(blocks, highest, filters, names)
    # A row of NaN gives any id, and the next step may be built on it before the row is ended.
    return mx.minimum(tokens, width - 1) if width % BLOCK else tokens, mx.isnan(highest)


def _likeliest(blocks: mx.array, peaks: mx.array, count: int) -> tuple[mx.array, mx.array]:
    """Each row's `count` highest logits and their ids, in any order."""
    rows, block_count, _ = blocks.shape
    if count >= block_count:
        ids = _top(blocks.reshape(rows, -1), count)
        return ids, mx.take_along_axis(blocks.reshape(rows, -1), ids, -1)
    best = _top(peaks, count)
    scores = blocks[mx.arange(rows)[:, None], best].reshape(rows, -1)
    places = _top(scores, count)
    ids = mx.take_along_axis(best, places // BLOCK, -1) * BLOCK + places % BLOCK
    return ids, mx.take_along_axis(scores, places, -1)


def _top(scores: mx.array, count: int) -> mx.array:
    return mx.argpartition(scores, -count, axis=-1)[:, -count:]

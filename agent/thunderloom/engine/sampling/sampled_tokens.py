"""Sampled tokens and their log-probabilities, first as lazy arrays and then as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.sampling.filters import log_softmax

_MIN_LOGPROB = -9999.0  # JSON has no infinity


@dataclass(frozen=True)
class SampledToken:
    token: int
    logprob: float | None = None
    top: Sequence[tuple[int, float]] = ()


def top_indices(scores: mx.array, count: int) -> mx.array:
    """Return the indices of one row's highest scores, best first."""
    count = min(count, len(scores))
    if not count:
        return mx.array([], mx.uint32)
    best = mx.argpartition(-scores, count - 1)[:count]
    return best[mx.argsort(-scores[best])]


def pack_logprobs(logits: mx.array, tokens: mx.array, logprobs: int | None) -> list[mx.array]:
    """For one row. Stay lazy, so that the forward pass and sampling are one evaluation."""
    if logprobs is None:
        return []
    row = log_softmax(logits)[0]
    top = top_indices(row, logprobs)
    return [mx.maximum(row[mx.concatenate([tokens, top])], _MIN_LOGPROB), *[top] * bool(logprobs)]


def unpack_sampled(
    tokens: Sequence[int], has_nan: bool, logprobs: Sequence[mx.array]
) -> list[SampledToken]:
    if has_nan:
        cause = "The model produced NaN (not a number) values, so the reply was ended."
        fix = "Try it on one Mac. If it fails there too, use another conversion of the model."
        raise ThunderloomError.of("worker", cause, fix)
    if not logprobs:
        return [SampledToken(token) for token in tokens]
    values, *ids = map(values_of, logprobs)
    top = list(zip(ids[0], values[len(tokens) :], strict=True)) if ids else []
    return [SampledToken(token, value, top) for token, value in zip(tokens, values, strict=False)]


def values_of(array: mx.array) -> list[Any]:
    values = array.tolist()
    assert isinstance(values, list), "only rows are packed"
    return values

"""Sampled tokens and their log-probabilities, first as lazy arrays and then as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.sampling.sampler import log_softmax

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


def pack_sampled(logits: mx.array, tokens: mx.array, logprobs: int | None) -> list[mx.array]:
    """Stay lazy, so that the forward pass and sampling are one evaluation."""
    arrays = [mx.isnan(logits.max(axis=-1)), tokens]  # the maximum is NaN if any is
    if logprobs is not None:
        row = log_softmax(logits)[0]
        top = top_indices(row, logprobs)
        arrays += [mx.maximum(row[mx.concatenate([tokens, top])], _MIN_LOGPROB)]
        arrays += [top] * bool(logprobs)
    return arrays


def token_of(packed: Sequence[mx.array]) -> mx.array:
    return packed[1]


def unpack_sampled(output: Sequence[mx.array]) -> list[SampledToken]:
    (has_nan,), tokens, *rest = map(values_of, output)
    if has_nan:
        cause = "The model produced NaN (not a number) values, so the reply was ended."
        fix = "Try it on one Mac. If it fails there too, use another conversion of the model."
        raise ThunderloomError.of("worker", cause, fix)
    if not rest:
        return [SampledToken(token) for token in tokens]
    top = list(zip(rest[1], rest[0][len(tokens) :], strict=True)) if rest[1:] else []
    return [SampledToken(token, value, top) for token, value in zip(tokens, rest[0], strict=False)]


def values_of(array: mx.array) -> list[Any]:
    values = array.tolist()
    assert isinstance(values, list), "only rows are packed"
    return values

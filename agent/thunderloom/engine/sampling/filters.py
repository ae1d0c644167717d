"""The sampling filters, on a batch of rows. A token that is filtered out gets minus infinity."""

from collections.abc import Callable
from math import log
from typing import Any, NamedTuple

import mlx.core as mx

from thunderloom.domain.sampling import Sampling

MAX_SORTED = 8192  # a wider row is never sorted
_GREEDY_BELOW = 1e-4  # colder than this, dividing by the temperature can overflow
_FLOAT_BITS, _INFINITY_BITS = 31, 0x7F800000
_LEAST_MASS = 1e-30  # a smaller one is 0 in float32, and would keep no token


class Filters(NamedTuple):
    """A request's temperature and filters. 0 is off, and a temperature of 0 is greedy."""

    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 0.0
    min_p: float = 0.0
    typical_p: float = 0.0
    epsilon_cutoff: float = 0.0
    eta_cutoff: float = 0.0

    @classmethod
    def of(cls, sampling: Sampling) -> "Filters":
        filters = cls(*(getattr(sampling, name) or 0 for name in cls._fields))
        if filters.temperature < _GREEDY_BELOW:
            return cls()
        return filters._replace(top_p=_mass(filters.top_p), typical_p=_mass(filters.typical_p))


def _mass(asked: float) -> float:
    return max(asked, _LEAST_MASS) if 0 < asked < 1 else 0.0


def log_softmax(logits: mx.array) -> mx.array:
    return logits - mx.logsumexp(logits, axis=-1, keepdims=True)


def filtered(logits: mx.array, filters: Filters) -> mx.array:
    """Each filter sees the distribution that the ones before it left."""
    steps: list[tuple[Callable[[mx.array, Any], mx.array], float]] = [
        (_top_k, filters.top_k if filters.top_k < logits.shape[-1] else 0),
        (_top_p, filters.top_p),
        (_min_p, filters.min_p),
        (_typical, filters.typical_p),
        (_at_least, filters.epsilon_cutoff),
        (_eta, filters.eta_cutoff),
    ]
    for apply, value in steps:
        if value:
            logits = apply(logits, value)
    return logits


def _top_k(logits: mx.array, count: int) -> mx.array:
    return _nearest(logits, _highest(logits) - logits, mx.ones_like(logits), count)


def _top_p(logits: mx.array, mass: float) -> mx.array:
    return _nearest(logits, _highest(logits) - logits, mx.softmax(logits, axis=-1), mass)


def _min_p(logits: mx.array, fraction: float) -> mx.array:
    return mx.where(logits >= _highest(logits) + log(fraction), logits, -mx.inf)


def _typical(logits: mx.array, mass: float) -> mx.array:
    """The tokens whose surprise is nearest to the entropy (Meister and others, 2022)."""
    logprobs = log_softmax(logits)
    return _nearest(logits, mx.abs(logprobs + _entropy(logprobs)), mx.exp(logprobs), mass)


def _at_least(logits: mx.array, probability: float | mx.array) -> mx.array:
    """The likeliest token always stays."""
    logprobs = log_softmax(logits)
    floor = mx.minimum(mx.log(mx.array(probability)), _highest(logprobs))
    return mx.where(logprobs >= floor, logits, -mx.inf)


def _eta(logits: mx.array, eta: float) -> mx.array:
    """A probability floor that falls as the entropy rises (Hewitt and others, 2022)."""
    return _at_least(logits, mx.minimum(eta, eta**0.5 * mx.exp(-_entropy(log_softmax(logits)))))


def _nearest(logits: mx.array, distance: mx.array, weights: mx.array, total: float) -> mx.array:
    """Keep each token if the weights of those at a smaller distance add up to less than `total`."""
    find = _reach_by_sorting if logits.shape[-1] <= MAX_SORTED else _reach_by_bisection
    return mx.where(distance <= find(distance, weights, total), logits, -mx.inf)


def _reach_by_sorting(distance: mx.array, weights: mx.array, total: float) -> mx.array:
    order = mx.argsort(distance, axis=-1)
    before = mx.cumsum(mx.take_along_axis(weights, order, -1), axis=-1, inclusive=False)
    return _highest(mx.where(before < total, mx.take_along_axis(distance, order, -1), 0))


def _reach_by_bisection(distance: mx.array, weights: mx.array, total: float) -> mx.array:
    """Find the reach a bit at a time: floats that are not negative order as their bits do."""
    bits = distance.view(mx.uint32)
    reach = mx.zeros((len(distance), 1), mx.uint32)
    for bit in reversed(range(_FLOAT_BITS)):
        further = reach | (1 << bit)
        nearer = (weights * (bits < further)).sum(axis=-1, keepdims=True)
        reach = mx.where(nearer < total, further, reach)
    return mx.minimum(reach, _INFINITY_BITS).view(mx.float32)


def _highest(scores: mx.array) -> mx.array:
    return scores.max(axis=-1, keepdims=True)


def _entropy(logprobs: mx.array) -> mx.array:
    terms = mx.where(mx.isinf(logprobs), 0, mx.exp(logprobs) * logprobs)
    return -terms.sum(axis=-1, keepdims=True)

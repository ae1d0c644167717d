"""The sampler: temperature, each filter in turn, and a seeded random draw."""

import hashlib
import secrets
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import mlx.core as mx
from mlx_lm.sample_utils import apply_min_p, apply_top_k, apply_top_p
from pydantic import ValidationError

from thunderloom.domain.sampling import Sampling

_FALLBACK = Sampling(temperature=0.7, top_p=0.9, top_k=50)
_FROM_MODEL = (
    *("temperature", "top_k", "top_p", "min_p", "typical_p"),
    *("epsilon_cutoff", "eta_cutoff", "repetition_penalty"),
)
_SMALLEST_DRAW = 1e-20
_GREEDY_BELOW = 1e-4  # colder than this, dividing by the temperature can overflow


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


def log_softmax(logits: mx.array) -> mx.array:
    return logits - mx.logsumexp(logits, axis=-1, keepdims=True)


class Sampler:
    def __init__(self, sampling: Sampling) -> None:
        self._sampling = sampling
        self._seed = secrets.randbits(63) if sampling.seed is None else sampling.seed

    def sample(self, logits: mx.array, sequence: int, position: int) -> mx.array:
        """Lazy. The draw depends only on the seed and the position, so a replay repeats it."""
        temperature = self._sampling.temperature or 0.0
        if temperature < _GREEDY_BELOW:
            return mx.argmax(logits, axis=-1)
        place = f"{self._seed}:{sequence}:{position}".encode()
        key = mx.random.key(int.from_bytes(hashlib.blake2b(place, digest_size=8).digest()))
        draws = mx.random.uniform(shape=logits.shape, key=key)
        top_k = self._sampling.top_k
        if not top_k or top_k >= logits.shape[-1]:
            return self._gumbel_max(logits / temperature, draws)
        # The other filters sort, which is cheap for a few and slow for a whole vocabulary.
        few = mx.argpartition(-logits, top_k - 1, axis=-1)[0, :top_k]
        return few[self._gumbel_max(logits[:, few] / temperature, draws[:, few])]

    def _gumbel_max(self, logits: mx.array, draws: mx.array) -> mx.array:
        """Each token gets its own noise, so rounding can change the result only in a near tie.

        With one draw against the cumulative sum, a change in any last bit could shift the choice.
        """
        noise = -mx.log(-mx.log(mx.maximum(draws, _SMALLEST_DRAW)))
        return mx.argmax(filtered(logits, self._sampling) + noise, axis=-1)


def filtered(logits: mx.array, sampling: Sampling) -> mx.array:
    """Each filter sees the distribution that the ones before it left."""
    top_k = sampling.top_k if (sampling.top_k or 0) < logits.shape[-1] else None
    filters: list[tuple[Callable[[mx.array, Any], mx.array], float | None]] = [
        (apply_top_k, top_k),
        (_top_p, None if sampling.top_p == 1 else sampling.top_p),
        (apply_min_p, sampling.min_p),
        (_typical, None if sampling.typical_p == 1 else sampling.typical_p),
        (_at_least, sampling.epsilon_cutoff),
        (_eta, sampling.eta_cutoff),
    ]
    for apply, value in filters:
        if value:
            logits = apply(log_softmax(logits), value)
    return logits


def _top_p(logprobs: mx.array, mass: float) -> mx.array:
    """Rounding can leave a very small mass with no token at all."""
    return mx.where(logprobs == logprobs.max(), logprobs, apply_top_p(logprobs, mass))


def _typical(logprobs: mx.array, mass: float) -> mx.array:
    """The tokens whose surprise is nearest to the entropy (Meister and others, 2022)."""
    distance = mx.abs(logprobs + _entropy(logprobs))
    order = mx.argsort(distance, axis=-1)
    before = mx.cumsum(mx.exp(mx.take_along_axis(logprobs, order, -1)), axis=-1, inclusive=False)
    farthest = mx.where(before < mass, mx.take_along_axis(distance, order, -1), 0).max()
    return mx.where(distance <= mx.maximum(farthest, distance.min()), logprobs, -mx.inf)


def _at_least(logprobs: mx.array, probability: float | mx.array) -> mx.array:
    """The likeliest token always stays."""
    floor = mx.minimum(mx.log(mx.array(probability)), logprobs.max())
    return mx.where(logprobs >= floor, logprobs, -mx.inf)


def _eta(logprobs: mx.array, eta: float) -> mx.array:
    """A probability floor that falls as the entropy rises (Hewitt and others, 2022)."""
    return _at_least(logprobs, mx.minimum(eta, eta**0.5 * mx.exp(-_entropy(logprobs))))


def _entropy(logprobs: mx.array) -> mx.array:
    return -mx.where(mx.isinf(logprobs), 0, mx.exp(logprobs) * logprobs).sum()

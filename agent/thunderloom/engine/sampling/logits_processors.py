"""Logits processors: a request's logit bias, penalties and minimum length."""

from collections.abc import Collection, Sequence

import mlx.core as mx
from mlx_lm.sample_utils import (
    make_frequency_penalty,
    make_presence_penalty,
    make_repetition_penalty,
)

from thunderloom.domain.sampling import Sampling
from thunderloom.engine.sampling.grammar import Grammar

_ALL_TOKENS = 1 << 30  # mlx-lm's penalties look back only 20 tokens unless told
_ALMOST_NEVER = -1e9  # finite, so that a schema that allows nothing else can still end


class LogitsProcessors:
    def __init__(
        self, sampling: Sampling, prompt: Sequence[int], eos_token_ids: Collection[int]
    ) -> None:
        self._sampling = sampling
        repeats = sampling.repetition_penalty not in (None, 1)
        self._always_applies = bool(
            repeats
            or sampling.logit_bias
            or sampling.frequency_penalty
            or sampling.presence_penalty
        )
        self._prompt = mx.array(sorted(set(prompt)) if repeats else [], mx.int32)
        self._eos_token_ids = mx.array(sorted(eos_token_ids), mx.int32)
        self._biased = mx.array(list(sampling.logit_bias), mx.int32)
        self._biases = mx.array(list(sampling.logit_bias.values()), mx.float32)

    def is_idle(self, output_length: int) -> bool:
        """Whether `apply` changes nothing, from this length of the reply on."""
        return not self._always_applies and output_length >= self._sampling.min_tokens

    def apply(self, logits: mx.array, output_tokens: list[int]) -> mx.array:
        sampling = self._sampling
        logits = mx.array(logits)  # mlx-lm's penalties write in place
        if sampling.logit_bias:
            logits = logits.at[:, self._biased].add(self._biases)
        if (penalty := sampling.repetition_penalty) and penalty != 1:
            seen = mx.concatenate([self._prompt, mx.array(output_tokens, mx.int32)])
            logits = make_repetition_penalty(penalty, _ALL_TOKENS)(seen, logits)
        if penalty := sampling.frequency_penalty:
            logits = make_frequency_penalty(penalty, _ALL_TOKENS)(mx.array(output_tokens), logits)
        if penalty := sampling.presence_penalty:
            logits = make_presence_penalty(penalty, _ALL_TOKENS)(mx.array(output_tokens), logits)
        if len(output_tokens) < sampling.min_tokens and self._eos_token_ids.size:
            logits[:, self._eos_token_ids] = _ALMOST_NEVER
        return logits


def only_allowed(logits: mx.array, grammar: Grammar | None) -> mx.array:
    if grammar is None:
        return logits
    return mx.where(grammar.allowed_tokens(logits.shape[-1]), logits, -mx.inf)

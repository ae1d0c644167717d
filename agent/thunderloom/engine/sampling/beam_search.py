"""Beam search, using the request's single KV cache.

Each beam in turn resumes from the cached prefix that it shares with the earlier ones. So it runs on
any plan and reserves no more memory than other requests, at the price of one step per beam.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from time import perf_counter

import mlx.core as mx

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.inputs.processor import ProcessedRequest
from thunderloom.engine.outputs.detokenizer import IncrementalDetokenizer
from thunderloom.engine.sampling.filters import log_softmax
from thunderloom.engine.sampling.grammar import Grammar
from thunderloom.engine.sampling.logits_processors import LogitsProcessors, only_allowed
from thunderloom.engine.sampling.sampled_tokens import (
    SampledToken,
    pack_logprobs,
    top_indices,
    unpack_sampled,
    values_of,
)
from thunderloom.engine.sampling.strategy import DecodeResult
from thunderloom.protocol.worker import ReplyPart


@dataclass(frozen=True)
class _Beam:
    sampled_tokens: tuple[SampledToken, ...]
    logprob: float
    grammar: Grammar | None

    @property
    def tokens(self) -> list[int]:
        return [sampled.token for sampled in self.sampled_tokens]


class BeamSearch:
    def __init__(self, request: ProcessedRequest) -> None:
        self._request = request
        self._processors = LogitsProcessors(
            request.sampling, request.prompt.tokens, request.tokenizer_info.eos_token_ids
        )
        self._width = request.sampling.num_beams
        self._started_s = perf_counter()
        self._pending_beams = [_Beam((), 0.0, request.grammar)]  # the last one is running
        self._candidates: list[tuple[float, _Beam, SampledToken]] = []
        self._finished: list[_Beam] = []

    def sample(self, logits: mx.array) -> list[mx.array]:
        """Lazily reduce one row of logits to the few small arrays that `advance` needs."""
        request, beam = self._request, self._pending_beams[-1]
        scores = self._processors.apply(log_softmax(logits), beam.tokens)
        scores = only_allowed(scores, beam.grammar)[0]
        # Enough without the EOS.
        tokens = top_indices(scores, self._width + len(request.tokenizer_info.eos_token_ids))
        has_nan = mx.isnan(logits.max())
        return [
            scores[tokens],
            tokens,
            has_nan,
            *pack_logprobs(logits, tokens, request.sampling.logprobs),
        ]

    def advance(self, packed: Sequence[mx.array]) -> DecodeResult:
        beam = self._pending_beams.pop()
        scores, tokens, has_nan, *logprobs = packed
        candidates = unpack_sampled(values_of(tokens), bool(has_nan), logprobs)
        for score, sampled in zip(values_of(scores), candidates, strict=True):
            if score > -inf:
                self._candidates.append((beam.logprob + score, beam, sampled))
        if not self._pending_beams:
            self._select()
        if self._pending_beams:
            return DecodeResult(
                restart=[*self._request.prompt.tokens, *self._pending_beams[-1].tokens]
            )
        return DecodeResult(self._emit(), is_last=True)

    def _select(self) -> None:
        request, alive = self._request, list[_Beam]()
        ranked = sorted(self._candidates, key=lambda candidate: -candidate[0])
        self._candidates = []
        for rank, (logprob, parent, sampled) in enumerate(ranked):
            sampled_tokens = (*parent.sampled_tokens, sampled)
            if (
                sampled.token in request.tokenizer_info.eos_token_ids
                or len(sampled_tokens) == request.max_tokens
            ):
                if rank < self._width:
                    self._finished.append(_Beam(sampled_tokens, logprob, None))
            elif len(alive) < self._width:
                grammar = parent.grammar.after(sampled.token) if parent.grammar else None
                alive.append(_Beam(sampled_tokens, logprob, grammar))
        self._finished = sorted(self._finished, key=self._score, reverse=True)[: self._width]
        if alive and not self._is_settled(alive[0]):
            # Maximises prefix reuse.
            self._pending_beams = sorted(alive, key=lambda beam: beam.tokens)

    def _is_settled(self, best_alive: _Beam) -> bool:
        if len(self._finished) < self._width:
            return False
        outscored = self._score(best_alive) <= self._score(self._finished[-1])
        return self._request.sampling.early_stopping or outscored

    def _score(self, beam: _Beam) -> float:
        return beam.logprob / float(
            len(beam.sampled_tokens) ** self._request.sampling.length_penalty
        )

    def _emit(self) -> list[ReplyPart]:
        """Best sequence first. If a schema allows fewer than were asked for, they repeat."""
        if not self._finished:
            cause, fix = "No reply meets the JSON schema.", "Correct or simplify it."
            raise ThunderloomError.in_field("json_schema", cause, fix)
        parts: list[ReplyPart] = []
        for sequence in range(self._request.sampling.num_sequences):
            detokenizer = IncrementalDetokenizer(self._request, sequence, self._started_s)
            sampled_tokens = iter(self._finished[sequence % len(self._finished)].sampled_tokens)
            while detokenizer.ended is None:
                parts.append(detokenizer.add(next(sampled_tokens)))
            parts.append(detokenizer.ended)
        return parts

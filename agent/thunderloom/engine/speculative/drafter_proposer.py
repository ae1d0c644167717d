"""A proposer that runs a drafter on the leader: an MTP head or DFlash.

A drafter pairs the model's hidden state at each position with the token that came next, and keeps
a small cache of its own for each sequence. Hidden states are only put aside until it is asked for
drafts, so a drafter that does not pay costs almost nothing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import mlx.core as mx

from thunderloom.domain.tuning import DRAFTER_BACKLOG_TOKENS
from thunderloom.engine.sampling.sampled_tokens import values_of
from thunderloom.engine.sampling.sampler import Draw, sample_tokens
from thunderloom.engine.schedule.state import RequestState, SchedulerOutput
from thunderloom.engine.speculative.draft_cache import DraftCache

_ONE_PASS_TOKENS = 16  # more are first added to the cache alone, which needs only keys and values


class DraftInput(NamedTuple):
    """One sequence's positions that its cache has not seen."""

    cache: DraftCache
    hidden: mx.array
    next_tokens: mx.array


# Given the last hidden states of all sequences, and their first one's place among the drafts.
Choose = Callable[[mx.array, int], mx.array]


class Drafter(Protocol):
    def new_cache(self) -> DraftCache: ...

    def extend(self, given: DraftInput) -> object:
        """Add these positions to the cache, lazily."""

    def draft(self, inputs: Sequence[DraftInput], count: int, choose: Choose) -> mx.array:
        """Add these positions, and return a row of `count` lazy tokens for each sequence."""


class _Piece(NamedTuple):
    start: int
    stop: int
    taps: Sequence[mx.array]  # of a whole step
    row: int


@dataclass
class _Context:
    cache: DraftCache
    seen: int  # the position up to which the cache reaches
    backlog: list[_Piece] = field(default_factory=list)

    @property
    def stop(self) -> int:
        return self.backlog[-1].stop if self.backlog else self.seen


class DrafterProposer:
    def __init__(self, drafter: Drafter, head: Callable[[mx.array], mx.array]) -> None:
        # How the token at a position will be drawn. With the same noise, a draft is accepted
        # about as often as the two distributions overlap.
        self.draw_at: Callable[[RequestState, int], Draw] | None = None
        self._drafter, self._head = drafter, head
        self._contexts: dict[int, _Context] = {}

    def add_step(self, output: SchedulerOutput, taps: Sequence[mx.array]) -> None:
        """Put a step's hidden states aside. They replace those of rejected drafts."""
        for row, (request, _, stop) in enumerate(output.scheduled_requests):
            if not output.scheduled_requests[row].is_current or not request.is_incremental:
                continue
            context = self._contexts.get(request.arrival)
            start = stop - len(output.step.tokens[0])
            if context is None or context.stop < start:  # after a gap it starts again
                context = _Context(self._drafter.new_cache(), start)
                self._contexts[request.arrival] = context
            while context.backlog and context.backlog[-1].start >= start:
                context.backlog.pop()
            if context.backlog and context.stop > start:
                context.backlog[-1] = context.backlog[-1]._replace(stop=start)
            context.backlog.append(_Piece(start, stop, taps, row))
            if (
                known := min(stop, len(request.tokens) - 2)
            ) >= context.seen + DRAFTER_BACKLOG_TOKENS:
                self._extend(context, request, known)

    def propose_all(self, requests: Sequence[RequestState], count: int) -> list[list[int]]:
        inputs = {request: given for request in requests if (given := self._input(request))}
        if not inputs:
            return [[] for _ in requests]

        def choose(hidden: mx.array, first: int) -> mx.array:
            assert self.draw_at
            rows, columns, _ = hidden.shape
            places = range(first, first + columns)
            draws = [self.draw_at(r, len(r.tokens) + place) for r in inputs for place in places]
            logits = self._head(hidden).astype(mx.float32).reshape(rows * columns, -1)
            return sample_tokens(logits, draws)[0].reshape(rows, columns)

        tokens = self._drafter.draft(list(inputs.values()), count, choose)
        mx.eval(tokens, [given.cache.arrays() for given in inputs.values()])
        drafts = dict(zip(inputs, values_of(tokens), strict=True))
        return [drafts.get(request, []) for request in requests]

    def forget(self, key: int) -> None:
        self._contexts.pop(key, None)

    def _input(self, request: RequestState) -> DraftInput | None:
        """None until the model has run every token but the last, or if those were drafted from."""
        context, known = self._contexts.get(request.arrival), len(request.tokens) - 1
        if context is None or not context.seen < known <= context.stop:
            return None
        if known - context.seen > _ONE_PASS_TOKENS:
            self._extend(context, request, known - 1)
        return _take(context, request, known)

    def _extend(self, context: _Context, request: RequestState, stop: int) -> None:
        self._drafter.extend(_take(context, request, stop))
        mx.async_eval(context.cache.arrays())


def _take(context: _Context, request: RequestState, stop: int) -> DraftInput:
    start, context.seen = context.seen, stop
    pieces = [piece for piece in context.backlog if piece.start < stop and start < piece.stop]
    context.backlog = [piece for piece in context.backlog if piece.stop > stop]
    parts = [
        [tap[row : row + 1, max(start, first) - first : min(stop, last) - first] for tap in taps]
        for first, last, taps, row in pieces
    ]
    by_tap = [mx.concatenate(list(own), axis=1) for own in zip(*parts, strict=True)]
    tokens = mx.array([request.tokens[start + 1 : stop + 1]])
    return DraftInput(context.cache, mx.concatenate(by_tap, axis=-1), tokens)

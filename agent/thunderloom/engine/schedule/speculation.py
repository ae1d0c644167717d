"""Speculative decoding: which proposer drafts, and how many tokens, from what has been measured.

With an acceptance rate p, a step with k draft tokens yields 1 + p + ... + p**k tokens. That is set
against the time of such steps, relative to steps of as many rows without drafts.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import NamedTuple, Protocol

from thunderloom.domain.tuning import MAX_DRAFT_TOKENS, MAX_DRAFTED_SEQUENCES
from thunderloom.engine.schedule.state import RequestState
from thunderloom.planner.prediction.drafts import MIN_GAIN, expected_tokens

_MIN_PROBABILITY = 0.3  # that all drafts in flight are accepted, to send more after them
_WEIGHT, _NO_PROPOSAL_WEIGHT, _DRAFTER_WEIGHT = 0.12, 0.03, 0.05
_SLOWDOWN_DECAY = 0.998  # per step without drafts, so that a count that was once slow is retried
_MIN_TIMINGS, _KEPT_TIMINGS = 3, 7  # a median outvotes a first step, which builds kernels
_RETIME_STEPS = 48  # with drafts, and then one without, since the context has grown
_LONGEST_CHECK_TOKENS = 128
_DRAFTER_PASS = 0.1  # of a step: what the next larger count adds, until it has been timed


class Proposer(Protocol):
    def propose(self, key: int, tokens: Sequence[int], count: int) -> list[int]: ...

    def forget(self, key: int) -> None: ...


class BatchProposer(Protocol):
    def propose_all(self, requests: Sequence[RequestState], count: int) -> list[list[int]]: ...

    def forget(self, key: int) -> None: ...


class OneByOne:
    def __init__(self, proposer: Proposer) -> None:
        self._proposer, self.forget = proposer, proposer.forget

    def propose_all(self, requests: Sequence[RequestState], count: int) -> list[list[int]]:
        return [self._proposer.propose(each.arrival, each.tokens, count) for each in requests]


@dataclass(frozen=True)
class ProposerConfig:
    proposer: BatchProposer
    initial_acceptance_rate: float
    check_every: int  # while not drafting: tokens between proposals that only measure acceptance
    counts: tuple[int, ...] = (2, 4, 8, MAX_DRAFT_TOKENS)
    max_sequences: int = MAX_DRAFTED_SEQUENCES
    # A drafter reads the model's hidden states, so it cannot continue drafts that are in flight.
    # Its acceptance depends less on the text, so each request starts from that of the last ones.
    is_drafter: bool = False


@dataclass
class _Acceptance:
    rate: float
    check_every: int
    checked_at: int = 0


@dataclass
class _Timings:
    samples: deque[float] = field(default_factory=lambda: deque(maxlen=_KEPT_TIMINGS))
    value: float | None = None
    timed_at: int = 0  # in steps without drafts

    def add(self, sample: float) -> None:
        self.samples.append(sample)
        if len(self.samples) >= _MIN_TIMINGS:
            self.value = median(self.samples)


class _Source:
    """A proposer, and what has been measured of it."""

    def __init__(self, config: ProposerConfig) -> None:
        self.config = config
        self.requests: dict[RequestState, _Acceptance] = {}
        self.slowdowns: dict[tuple[int, int], _Timings] = defaultdict(_Timings)  # by rows, count
        # What a new request starts from.
        self.usual = _Acceptance(config.initial_acceptance_rate, config.check_every)
        self._outcomes = 0

    def acceptance(self, request: RequestState) -> _Acceptance:
        if (known := self.requests.get(request)) is None:
            known = self.requests[request] = replace(self.usual, checked_at=len(request.tokens))
        return known

    def update(self, request: RequestState, is_accepted: bool, weight: float = _WEIGHT) -> None:
        known = self.acceptance(request)
        if self.config.is_drafter:
            # The first outcomes soon outweigh the assumed rate. Later a rate that pays falls
            # slowly, since a short run of rejections is common there.
            self._outcomes += 1
            weight = max(_DRAFTER_WEIGHT if known.rate > 0.5 else weight, 1 / (self._outcomes + 3))
            self.usual = known
        known.rate = min(0.99, known.rate + weight * (is_accepted - known.rate))
        known.checked_at = len(request.tokens)

    def check(self, request: RequestState, token: int) -> None:
        """Ask for the token that was just sampled. A drafter that fails is asked less often."""
        (row,) = self.config.proposer.propose_all([request], 1)
        if not self.config.is_drafter:
            self.update(request, row == [token], _WEIGHT if row else _NO_PROPOSAL_WEIGHT)
        elif row:
            known = self.acceptance(request)
            longer = min(2 * known.check_every, _LONGEST_CHECK_TOKENS)
            known.check_every = self.config.check_every if row == [token] else longer
            self.update(request, row == [token])


class _Choice(NamedTuple):
    gain: float
    tokens: int
    source: _Source


class SpeculationPolicy:
    def __init__(self, *configs: ProposerConfig) -> None:
        self.drafted = self.accepted = 0
        self.has_drafter = any(config.is_drafter for config in configs)
        self._sources = [_Source(config) for config in configs]
        self._drafted_by: dict[RequestState, _Source] = {}  # for its latest drafts
        self._plain_ms: dict[int, _Timings] = defaultdict(_Timings)  # by rows
        self._plain_steps = self._steps_since_plain = 0

    @property
    def drafter_acceptance(self) -> float | None:
        """How often the drafter's next token has lately been right, once that is measured."""
        rates = (source.usual.rate for source in self._sources if source.config.is_drafter)
        return next(rates, None) if self.drafted else None

    def may_draft(self, requests: Sequence[RequestState]) -> bool:
        return bool(self._choices(requests))

    def propose(self, requests: Sequence[RequestState], max_count: int) -> list[list[int]]:
        """Return equally long rows of draft tokens, or none. They continue any drafts in flight."""
        in_flight = requests[0].draft_tokens
        for _, count, source in self._choices(requests) if max_count > 0 else ():
            if in_flight and not self._may_continue(requests[0], source):
                continue
            skipped = len(in_flight)
            rows = source.config.proposer.propose_all(requests, skipped + min(count, max_count))
            for request, row in zip(requests, rows, strict=True):
                if not row and not source.config.is_drafter:
                    source.update(request, False, _NO_PROPOSAL_WEIGHT)
            if (width := max(map(len, rows))) > skipped and rows[0][:skipped] == in_flight:
                self._drafted_by |= dict.fromkeys(requests, source)
                return [(row + [0] * (width - len(row)))[skipped:] for row in rows]
        return []

    def observe_token(self, request: RequestState, token: int, rows: int) -> None:
        """Update the acceptance rates. Call before `token` is appended to the request."""
        drafter = self._drafted_by[request] if request.draft_tokens else None
        for source in self._sources:
            config = source.config
            if source is drafter:
                self.accepted += request.draft_tokens[0] == token
                source.update(request, request.draft_tokens[0] == token)
            elif rows <= config.max_sequences:
                known = source.acceptance(request)
                if len(request.tokens) >= known.checked_at + known.check_every:
                    source.check(request, token)

    def observe(self, requests: Sequence[RequestState], count: int, step_ms: float) -> None:
        """Record a decode step's time, including the time spent on proposing `count` tokens."""
        rows = len(requests)
        self.drafted += rows * count
        if rows > MAX_DRAFTED_SEQUENCES:
            return
        if not count:
            self._plain_ms[rows].add(step_ms)
            self._plain_steps, self._steps_since_plain = self._plain_steps + 1, 0
        elif (source := self._drafted_by.get(requests[0])) and (ms := self._plain_ms[rows].value):
            self._steps_since_plain += 1
            timings = source.slowdowns[rows, next(n for n in source.config.counts if n >= count)]
            timings.add(step_ms / ms)
            timings.timed_at = self._plain_steps

    def forget(self, request: RequestState) -> None:
        self._drafted_by.pop(request, None)
        for source in self._sources:
            source.requests.pop(request, None)
            source.config.proposer.forget(request.arrival)

    def _choices(self, requests: Sequence[RequestState]) -> list[_Choice]:
        """The proposers that are expected to pay, best first."""
        rows = len(requests)
        if rows > MAX_DRAFTED_SEQUENCES or self._steps_since_plain >= _RETIME_STEPS:
            return []
        if not self._plain_ms[rows].value:
            return []
        able = (source for source in self._sources if rows <= source.config.max_sequences)
        choices = filter(None, (self._best_count(source, requests) for source in able))
        return sorted(choices, key=lambda choice: -choice.gain)

    def _best_count(self, source: _Source, requests: Sequence[RequestState]) -> _Choice | None:
        rates = [source.acceptance(request).rate for request in requests]
        best, least_gain, slowdown = None, MIN_GAIN, 1.0
        for count in source.config.counts if max(rates) > 1 - 1 / MIN_GAIN else ():
            timed = source.slowdowns[len(rates), count]
            if timed.value:
                age = self._plain_steps - timed.timed_at
                slowdown = max(1.0, timed.value * _SLOWDOWN_DECAY**age)
            elif source.config.is_drafter:
                slowdown += _DRAFTER_PASS
            gain = sum(expected_tokens(rate, count) for rate in rates) / len(rates) / slowdown
            if gain > least_gain:
                best = _Choice(gain, count, source)
                least_gain = gain * 1.05  # a larger count must gain clearly more
            if timed.value is None:  # be optimistic, but about only one untimed count at a time
                break
        return best

    def _may_continue(self, request: RequestState, source: _Source) -> bool:
        all_accepted = source.acceptance(request).rate ** (len(request.draft_tokens) + 1)
        is_same = source is self._drafted_by[request] and not source.config.is_drafter
        return is_same and all_accepted >= _MIN_PROBABILITY

"""Speculative decoding: how many tokens to draft, from measured acceptance rates and step times.

With an acceptance rate p, a step with k draft tokens yields 1 + p + ... + p**k tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from thunderloom.domain.tuning import MAX_DRAFT_TOKENS
from thunderloom.engine.schedule.moving_average import MovingAverage
from thunderloom.engine.schedule.state import RequestState

_COUNTS = (2, 4, 8, MAX_DRAFT_TOKENS)
_MIN_GAIN = 1.15  # below this, noise in the timings would decide
_MIN_PROBABILITY = 0.3  # that all drafts in flight are accepted, to send more after them
_WEIGHT, _NO_PROPOSAL_WEIGHT = 0.12, 0.03
_SLOWDOWN_DECAY = 0.002  # per step without drafts, so that a count that was once slow is retried


class Proposer(Protocol):
    def propose(self, key: int, tokens: Sequence[int], count: int) -> list[int]: ...

    def forget(self, key: int) -> None: ...


@dataclass(frozen=True)
class ProposerConfig:
    proposer: Proposer
    initial_acceptance_rate: float
    check_every: int  # while not drafting: tokens between proposals that only measure acceptance


class SpeculationPolicy:
    def __init__(self, config: ProposerConfig) -> None:
        self.drafted = self.accepted = 0
        self._config = config
        self._acceptance_rates: dict[RequestState, float] = {}
        self._plain_ms = MovingAverage()
        # Relative to a step without drafts.
        self._slowdowns = {count: MovingAverage() for count in _COUNTS}

    def num_draft_tokens(self, request: RequestState) -> int:
        rate, best, best_gain, slowdown = self._acceptance_rate(request), 0, _MIN_GAIN, 1.0
        for count in _COUNTS if self._plain_ms.value and rate > 1 - 1 / _MIN_GAIN else ():
            timed = self._slowdowns[count].value
            slowdown = max(1.0, timed or slowdown)
            gain = (1 - rate ** (count + 1)) / (1 - rate) / slowdown
            if gain > best_gain:
                best, best_gain = count, gain * 1.05  # a larger count must gain clearly more
            if timed is None:  # be optimistic, but about only one untimed count at a time
                break
        return best

    def propose(self, request: RequestState, max_count: int) -> list[int]:
        """Return draft tokens that continue the request's tokens and its drafts in flight."""
        in_flight, count = len(request.draft_tokens), min(max_count, self.num_draft_tokens(request))
        if count <= 0 or (
            in_flight and self._acceptance_rate(request) ** (in_flight + 1) < _MIN_PROBABILITY
        ):
            return []
        draft_tokens = self._config.proposer.propose(
            request.arrival, request.tokens, in_flight + count
        )
        if not draft_tokens:
            self._update(request, False, _NO_PROPOSAL_WEIGHT)
        return draft_tokens[in_flight:] if draft_tokens[:in_flight] == request.draft_tokens else []

    def observe_token(self, request: RequestState, token: int) -> None:
        """Update the acceptance rate. Call before `token` is appended to the request."""
        is_check_due = len(request.tokens) % self._config.check_every == 0
        if request.draft_tokens:
            self.accepted += request.draft_tokens[0] == token
            self._update(request, request.draft_tokens[0] == token, _WEIGHT)
        elif is_check_due and not self.num_draft_tokens(request):
            draft_tokens = self._config.proposer.propose(request.arrival, request.tokens, 1)
            self._update(
                request, draft_tokens == [token], _WEIGHT if draft_tokens else _NO_PROPOSAL_WEIGHT
            )

    def observe(self, num_draft_tokens: int, step_ms: float) -> None:
        """Record a single-row step's time, including the time spent on proposing."""
        self.drafted += num_draft_tokens
        if not num_draft_tokens:
            self._plain_ms.add(step_ms)
            for slowdown in self._slowdowns.values():
                slowdown.value = slowdown.value and slowdown.value * (1 - _SLOWDOWN_DECAY)
        elif self._plain_ms.value:
            count = next(count for count in _COUNTS if count >= num_draft_tokens)
            self._slowdowns[count].add(step_ms / self._plain_ms.value)

    def forget(self, request: RequestState) -> None:
        self._acceptance_rates.pop(request, None)
        self._config.proposer.forget(request.arrival)

    def _acceptance_rate(self, request: RequestState) -> float:
        return self._acceptance_rates.get(request, self._config.initial_acceptance_rate)

    def _update(self, request: RequestState, is_accepted: bool, weight: float) -> None:
        rate = self._acceptance_rate(request)
        self._acceptance_rates[request] = min(0.99, rate + weight * (is_accepted - rate))

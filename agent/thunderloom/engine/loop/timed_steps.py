"""Chooses the steps in which tensor stages time each collective, so that this costs under 1%."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from functools import partial
from statistics import median, median_low

from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.step import Step

StepKind = tuple[bool, int]

_BUDGET = 0.01
_LAYER_OVERHEAD_MS = 0.8  # at least: two collectives, each with two extra waits for a GPU
_CHANGE, _LEAP = 1.4, 2.0  # of a step's time: its division is then doubtful, or surely wrong
_RECENT = 3
_RESERVE = 3  # timed steps
_EARLY_STEPS = (0, 3, 15)  # the first steps of a kind are slow, so they are soon timed again


def kind_of(step: Step) -> StepKind:
    """Steps of one kind divide their time between compute and links in about the same way."""
    return step.needs_logits, sum(map(len, step.tokens)).bit_length()


@dataclass
class _KindHistory:
    steps: int = 0
    credit_ms: float = 0.0  # what timed steps may still cost
    plain_ms: deque[float] = field(default_factory=partial(deque, maxlen=_RECENT))
    extra_ms: deque[float] = field(default_factory=partial(deque, [0.0], _RECENT))
    timed_at_ms: float = 0.0  # what a plain lap took, when the latest step was timed

    @property
    def usual_ms(self) -> float:
        return median(self.plain_ms or [0.0])

    @property
    def change(self) -> float:
        """The ratio of the slower to the faster of the two speeds, then and now."""
        faster_ms, slower_ms = sorted((self.usual_ms, self.timed_at_ms))
        return slower_ms / faster_ms if faster_ms else 1.0


class TimedStepPolicy:
    def __init__(self, ring: Ring) -> None:
        shared = (stage for lap in ring.laps for stage in lap if stage and stage.members[1:])
        self._least_cost_ms = sum(len(stage.layers) for stage in shared) * _LAYER_OVERHEAD_MS
        self.speed_has_changed = False  # whether the latest step is timed for that reason
        self._laps = len(ring.laps)
        self._kinds: dict[StepKind, _KindHistory] = defaultdict(_KindHistory)

    def take_turn(self, step: Step) -> bool:
        """Whether to time this step, which is about to be sent.

        The cost of a few is kept in reserve, for when the steps' speed changes.
        """
        self.speed_has_changed = False
        if not self._least_cost_ms or not step.tokens:
            return False
        own = self._kinds[kind_of(step)]
        cost_ms = max(self._least_cost_ms, self._laps * median_low(own.extra_ms))
        reserve = _RESERVE * (own.change > _CHANGE)
        is_due = own.credit_ms >= cost_ms * (1 - reserve)
        is_timed = is_due or own.change > _LEAP or own.steps in _EARLY_STEPS
        self.speed_has_changed = is_timed and own.change > _CHANGE
        own.steps += 1
        own.credit_ms = min(own.credit_ms - cost_ms, 0.0) if is_due else own.credit_ms
        own.timed_at_ms = own.usual_ms if is_timed else own.timed_at_ms
        return is_timed

    def observe(self, step: Step, is_timed: bool, lap_ms: float) -> None:
        if not self._least_cost_ms:
            return
        own = self._kinds[kind_of(step)]
        if not is_timed:
            own.plain_ms.append(lap_ms)
            own.credit_ms += _BUDGET * lap_ms
        elif own.plain_ms:
            own.extra_ms.append(lap_ms - own.usual_ms)

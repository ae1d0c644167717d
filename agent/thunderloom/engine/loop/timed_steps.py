"""Chooses the steps in which tensor stages time each collective, so that this costs under 1%."""

from collections import Counter, defaultdict

from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.step import Step

StepKind = tuple[bool, int]

_BUDGET = 0.01
_LAYER_OVERHEAD_MS = 0.8  # two collectives, each with two extra waits for a GPU
_EARLY_STEPS = (0, 3, 15)  # the first steps of a kind are slow, so they are soon timed again


def kind_of(step: Step) -> StepKind:
    """Steps of one kind divide their time between compute and links in about the same way."""
    return step.needs_logits, sum(map(len, step.tokens)).bit_length()


class TimedStepPolicy:
    def __init__(self, ring: Ring) -> None:
        shared = (stage for lap in ring.laps for stage in lap if stage and stage.members[1:])
        self._interval_ms = (
            sum(len(stage.layers) for stage in shared) * _LAYER_OVERHEAD_MS / _BUDGET
        )
        self._steps: Counter[StepKind] = Counter()
        self._untimed_ms: dict[StepKind, float] = defaultdict(float)

    def take_turn(self, step: Step) -> bool:
        """Whether to time this step, which is about to be sent."""
        if not self._interval_ms or not step.tokens:
            return False
        kind = kind_of(step)
        is_due = self._steps[kind] in _EARLY_STEPS or self._untimed_ms[kind] >= self._interval_ms
        self._steps[kind] += 1
        if is_due:
            self._untimed_ms[kind] = 0.0
        return is_due

    def observe(self, step: Step, elapsed_ms: float) -> None:
        if self._interval_ms:
            self._untimed_ms[kind_of(step)] += elapsed_ms

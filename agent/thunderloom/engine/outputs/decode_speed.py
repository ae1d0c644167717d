"""The recent decode speed of a single sequence, which corrects the planner's predictions."""

from collections import deque
from statistics import median
from typing import NamedTuple

from thunderloom.domain.metrics import DecodeTiming
from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.loop.timings import TimingAggregator

_KEPT_STEPS = 32
_MIN_STEPS = 8  # the first steps of a deployment are slow, and a median needs to outvote them


class _Step(NamedTuple):
    context_tokens: int
    latency_ms: float
    timings: tuple[RankTiming, ...]


class DecodeSpeedMeter:
    def __init__(self, fingerprint: str, timings: TimingAggregator) -> None:
        self._fingerprint = fingerprint
        self._timings = timings
        self._steps: deque[_Step] = deque(maxlen=_KEPT_STEPS)

    def add(self, context_tokens: int, latency_ms: float, timings: tuple[RankTiming, ...]) -> None:
        self._steps.append(_Step(context_tokens, latency_ms, timings))

    def clear(self) -> None:
        self._steps.clear()

    def pace(self) -> DecodeTiming | None:
        if len(self._steps) < _MIN_STEPS:
            return None
        by_node = (
            self._timings.node_timings(step.timings, step.latency_ms) for step in self._steps
        )
        return DecodeTiming(
            fingerprint=self._fingerprint,
            context_tokens=round(median(step.context_tokens for step in self._steps)),
            latency_ms=median(step.latency_ms for step in self._steps),
            compute_ms={
                own[0].node: median(timing.stage_ms for timing in own)
                for own in zip(*by_node, strict=True)
            },
        )

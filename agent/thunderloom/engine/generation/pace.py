"""The recent decode speed of a single sequence, which corrects the planner's predictions."""

from collections import deque
from statistics import median
from typing import NamedTuple

from thunderloom.domain.metrics import Pace
from thunderloom.engine.loop.frame import Stamp
from thunderloom.engine.loop.stamps import Stamps

_KEPT_STEPS = 32
_MIN_STEPS = 8  # the first steps of a deployment are slow, and a median needs to outvote them


class _Step(NamedTuple):
    context_tokens: int
    latency_ms: float
    timings: tuple[Stamp, ...]


class DecodeSpeedMeter:
    def __init__(self, fingerprint: str, timings: Stamps) -> None:
        self._fingerprint = fingerprint
        self._timings = timings
        self._steps: deque[_Step] = deque(maxlen=_KEPT_STEPS)

    def add(self, context_tokens: int, latency_ms: float, timings: tuple[Stamp, ...]) -> None:
        self._steps.append(_Step(context_tokens, latency_ms, timings))

    def clear(self) -> None:
        self._steps.clear()

    def pace(self) -> Pace | None:
        if len(self._steps) < _MIN_STEPS:
            return None
        by_node = (
            self._timings.node_timings(step.timings, step.latency_ms) for step in self._steps
        )
        return Pace(
            fingerprint=self._fingerprint,
            context_tokens=round(median(step.context_tokens for step in self._steps)),
            latency_ms=median(step.latency_ms for step in self._steps),
            compute_ms={
                own[0].node: median(timing.compute_ms for timing in own)
                for own in zip(*by_node, strict=True)
            },
        )

"""What the leader reports to its coordinator: outputs, metrics samples and engine stats.

They are buffered as they happen, and sent together when that delays no step.
"""

import time
from collections import Counter
from typing import NamedTuple

from thunderloom.domain.metrics import LinkBytes, StepSample
from thunderloom.domain.ring import Ring
from thunderloom.engine.agent_pipe import AgentPipe
from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.loop.timings import StepCost, TimingAggregator
from thunderloom.engine.outputs.decode_speed import DecodeSpeedMeter
from thunderloom.engine.outputs.stats import StatsCollector
from thunderloom.engine.schedule.scheduler import Scheduler
from thunderloom.protocol import worker

_FLUSH_INTERVAL_S = 0.02  # while steps are quicker than this, several share a message
_STATS_INTERVAL_S = 1.0


class StepSpan(NamedTuple):
    """A request's steps since its last metrics sample."""

    request_id: str
    tokens: int
    generated: range
    latency_ms: float
    timings: tuple[RankTiming, ...]


class Reporter:
    def __init__(self, pipe: AgentPipe, ring: Ring) -> None:
        self._pipe = pipe
        fabric = pipe.config.assignment.fabric
        self._timings = TimingAggregator(ring, is_mesh=fabric is not None and not fabric.ring)
        self.speed_meter = DecodeSpeedMeter(pipe.config.assignment.spec.fingerprint, self._timings)
        self._outputs: list[worker.RequestOutput] = []
        self._spans: list[tuple[StepSpan, float, Counter[tuple[str, str]]]] = []
        self._link_bytes: Counter[tuple[str, str]] = Counter()  # since the last sample
        self._stats = StatsCollector(ring)
        self._counted_s = self._step_s = self._published_s = self._stats_sent_s = 0.0

    def emit(self, request_id: str, *parts: worker.ReplyPart) -> None:
        self._outputs += [worker.RequestOutput(request_id=request_id, part=part) for part in parts]

    def add_span(self, span: StepSpan) -> None:
        self._stats.generated_tokens += len(span.generated)
        self._spans.append((span, time.time(), self._link_bytes))
        self._link_bytes = Counter()

    def begin_work(self) -> None:
        """Start the busy clock: a step is being sent, and no other is in flight."""
        if not self._counted_s:
            self._counted_s = time.perf_counter()

    def end_step(self, timings: tuple[RankTiming, ...]) -> StepCost:
        cost, now_s = self._timings.cost(timings), time.perf_counter()
        self._step_s, self._counted_s = now_s - self._counted_s, now_s
        self._stats.add_step(self._step_s * 1000, cost, timings)
        if cost.link_bytes:
            self._link_bytes += self._timings.link_bytes(timings)
        return cost

    def publish(self, scheduler: Scheduler, is_idle: bool, may_be_slow: bool) -> None:
        now_s = time.perf_counter()
        if is_idle:
            self._counted_s = 0.0
        elif not may_be_slow and now_s + self._step_s < self._published_s + _FLUSH_INTERVAL_S:
            return
        stats = None
        if self._stats.has_changed and (is_idle or now_s > self._stats_sent_s + _STATS_INTERVAL_S):
            stats, self._stats_sent_s = self._stats.take(scheduler, self.speed_meter.pace()), now_s
        if self._outputs or self._spans or stats:
            samples = tuple(self._sample(*noted) for noted in self._spans)
            self._pipe.send(
                worker.EngineOutput(replies=tuple(self._outputs), samples=samples, stats=stats)
            )
            self._outputs, self._spans, self._published_s = [], [], now_s

    def _sample(
        self, span: StepSpan, ended_s: float, link_bytes: Counter[tuple[str, str]]
    ) -> StepSample:
        return StepSample(
            request_id=span.request_id,
            token_index=span.generated[0] if span.generated else None,
            tokens=span.tokens,
            yielded=len(span.generated),
            ended_s=round(ended_s, 4),
            latency_ms=round(span.latency_ms, 3),
            nodes=self._timings.node_timings(span.timings, span.latency_ms),
            links=tuple(
                LinkBytes(source=source, target=target, bytes=size)
                for (source, target), size in link_bytes.items()
            ),
        )

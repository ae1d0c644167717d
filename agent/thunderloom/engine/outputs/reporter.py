"""What the leader reports to its coordinator: outputs, metrics samples and engine stats.

They are buffered as they happen, and sent together when that delays no step.
"""

import time
from collections import Counter, deque
from typing import NamedTuple

from thunderloom.domain.figures import token_time
from thunderloom.domain.metrics import LinkBytes, NodeTiming, PrefillTiming, StepSample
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
_RECENT_STEPS = 32
_NO_BYTES: Counter[tuple[str, str]] = Counter()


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
        self._stats = StatsCollector(ring, self._timings)
        self._recent: deque[StepSample] = deque(maxlen=_RECENT_STEPS)  # decode steps
        self._prefill: PrefillTiming | None = None
        self._last_parts: tuple[object, tuple[NodeTiming, ...], tuple[LinkBytes, ...]] = (
            None,
            (),
            (),
        )
        self._is_alone = True
        self._prefilling: tuple[str, int, float] = "", 0, 0.0  # a request, its tokens and its time
        self._counted_s = self._step_s = self._published_s = self._stats_sent_s = 0.0

    def emit(self, request_id: str, *parts: worker.ReplyPart) -> None:
        self._outputs += [worker.RequestOutput(request_id=request_id, part=part) for part in parts]

    def add_span(self, span: StepSpan) -> None:
        self._stats.generated_tokens += len(span.generated)
        self._spans.append((span, time.time(), self._link_bytes))
        self._link_bytes = Counter() if self._link_bytes else _NO_BYTES
        self._time_prefill(span)

    def forget_speeds(self) -> None:
        """The layers are about to move. Say so now, or the next plan would get these speeds."""
        self.speed_meter.clear()
        self._recent.clear()
        self._prefill = None
        self._pipe.send(
            worker.EngineOutput(replies=(), samples=(), stats=self._stats.forget_speeds())
        )

    def begin_work(self) -> None:
        """Start the busy clock: a step is being sent, and no other is in flight."""
        if not self._counted_s:
            self._counted_s = time.perf_counter()

    def end_step(self, timings: tuple[RankTiming, ...]) -> StepCost:
        cost, now_s = self._timings.cost(timings), time.perf_counter()
        self._step_s, self._counted_s = now_s - self._counted_s, now_s
        self._stats.add_step(self._step_s * 1000, cost, timings)
        if cost.link_bytes:
            link_bytes = self._timings.link_bytes(timings)
            self._link_bytes = self._link_bytes + link_bytes
            self._stats.add_traffic(link_bytes, timings)
        return cost

    def publish(self, scheduler: Scheduler, is_idle: bool, may_be_slow: bool) -> None:
        now_s, self._is_alone = time.perf_counter(), len(scheduler.kv_manager.requests) <= 1
        if is_idle:
            self._counted_s = 0.0
        elif not may_be_slow and now_s + self._step_s < self._published_s + _FLUSH_INTERVAL_S:
            return
        samples = tuple(self._sample(*noted) for noted in self._spans)
        self._recent.extend(sample for sample in samples if sample.token_index)
        stats = None
        if self._stats.has_changed and (is_idle or now_s > self._stats_sent_s + _STATS_INTERVAL_S):
            recent = token_time(self._recent) if self._recent else None
            stats = self._stats.take(scheduler, self.speed_meter.pace(), self._prefill, recent)
            self._stats_sent_s = now_s
        elif not is_idle:
            stats = self._stats.announce_work(scheduler)
        if self._outputs or samples or stats:
            self._pipe.send(
                worker.EngineOutput(replies=tuple(self._outputs), samples=samples, stats=stats)
            )
            self._outputs, self._spans, self._published_s = [], [], now_s

    def _time_prefill(self, span: StepSpan) -> None:
        """Keep the longest prompt that no other request's step has interrupted."""
        request_id, tokens, elapsed_ms = self._prefilling
        if span.generated and span.generated[0]:
            self._prefilling = "", 0, 0.0
            return
        if request_id != span.request_id:
            tokens, elapsed_ms = 0, 0.0
        tokens, elapsed_ms = tokens + span.tokens, elapsed_ms + span.latency_ms
        self._prefilling = span.request_id, tokens, elapsed_ms
        is_longest = self._prefill is None or tokens >= self._prefill.tokens
        if span.generated and is_longest and elapsed_ms and self._is_alone:
            self._prefill = PrefillTiming(tokens=tokens, first_token_ms=elapsed_ms)

    def _sample(
        self, span: StepSpan, ended_s: float, link_bytes: Counter[tuple[str, str]]
    ) -> StepSample:
        key = span.timings, span.latency_ms, link_bytes
        if key != self._last_parts[0]:  # a batch's rows after the first are all alike
            link_ms = self._timings.link_ms(span.timings)
            links = tuple(
                LinkBytes(source=a, target=b, bytes=link_bytes[a, b], ms=round(link_ms[a, b], 3))
                for a, b in dict.fromkeys([*link_bytes, *link_ms])
            )
            self._last_parts = key, self._timings.node_timings(span.timings, span.latency_ms), links
        _, nodes, links = self._last_parts
        return StepSample(
            request_id=span.request_id,
            token_index=span.generated[0] if span.generated else None,
            tokens=span.tokens,
            yielded=len(span.generated),
            ended_s=round(ended_s, 4),
            latency_ms=round(span.latency_ms, 3),
            nodes=nodes,
            links=links,
        )

"""Collects a replica's `EngineStats`: running totals, and its load since the last report."""

from thunderloom.domain.metrics import DecodeTiming, EngineStats, NodeLoad
from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.loop.timings import StepCost
from thunderloom.engine.schedule.scheduler import Scheduler


class StatsCollector:
    def __init__(self, ring: Ring) -> None:
        self.generated_tokens = 0
        self._ring = ring
        self._reported = EngineStats(leader=ring.leader)
        self._timings: tuple[RankTiming, ...] = ()
        # Since the last report: the time with a step in flight, and each rank's compute time.
        self._busy_ms = 0.0
        self._ranks_ms = [0.0] * len(ring.nodes)
        self._compute_ms = 0.0

    @property
    def has_changed(self) -> bool:
        return self._busy_ms > 0

    def add_step(self, busy_ms: float, cost: StepCost, timings: tuple[RankTiming, ...]) -> None:
        self._busy_ms += busy_ms
        self._compute_ms += cost.compute_ms
        self._ranks_ms = [sum(pair) for pair in zip(self._ranks_ms, cost.ranks_ms, strict=True)]
        self._timings = timings[-len(self._ranks_ms) :]

    def take(self, scheduler: Scheduler, pace: DecodeTiming | None) -> EngineStats:
        speculation = scheduler.speculation
        kv_manager = scheduler.kv_manager
        before = self._reported
        stages_ms = self._busy_ms * len(self._ring.groups)
        self._reported = EngineStats(
            leader=self._ring.leader,
            busy_ms=before.busy_ms + stages_ms,
            compute_ms=before.compute_ms + self._compute_ms,
            recent_bubble_ratio=max(0.0, 1 - self._compute_ms / stages_ms),
            generated_tokens=self.generated_tokens,
            drafted_tokens=speculation.drafted if speculation else 0,
            accepted_tokens=speculation.accepted if speculation else 0,
            preemptions=scheduler.admission.preemptions,
            running=len(kv_manager.requests),
            waiting=len(scheduler.admission.waiting),
            running_kv=kv_manager.running_fraction,
            cached_kv=kv_manager.cached_fraction,
            depth=scheduler.depth,
            chunk_tokens=scheduler.chunk_sizer.latest,
            pace=pace,
            nodes=tuple(map(self._load, range(len(self._ranks_ms)))),
        )
        self._busy_ms, self._compute_ms, self._ranks_ms = 0.0, 0.0, [0.0] * len(self._ranks_ms)
        return self._reported

    def _load(self, rank: int) -> NodeLoad:
        node, timing = self._ring.nodes[rank], self._timings[rank]
        before_ms = self._reported.busy_ms / len(self._ring.groups)
        computed_ms = self._reported.nodes[rank].busy * before_ms if self._reported.nodes else 0.0
        return NodeLoad(
            node=node,
            busy=min(1.0, (computed_ms + self._ranks_ms[rank]) / (before_ms + self._busy_ms)),
            recent_busy=min(1.0, self._ranks_ms[rank] / self._busy_ms),
            memory_bytes=timing.memory_bytes,
            all_reduce_ms=timing.all_reduce_ms or None,
        )

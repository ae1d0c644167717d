"""Collects a replica's `EngineStats`: running totals, and its load since the last report."""

from collections import Counter, defaultdict

from thunderloom.domain.metrics import (
    DecodeTiming,
    EngineStats,
    LinkLoad,
    NodeLoad,
    PrefillTiming,
    TokenTime,
)
from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.loop.timings import Hop, StepCost, TimingAggregator
from thunderloom.engine.schedule.scheduler import Scheduler


class StatsCollector:
    def __init__(self, ring: Ring, aggregator: TimingAggregator) -> None:
        self.generated_tokens = 0
        self._ring = ring
        self._reported = EngineStats(leader=ring.leader)
        self._timings: tuple[RankTiming, ...] = ()
        # Since the last report: the time with a step in flight, and each rank's compute time.
        self._busy_ms = 0.0
        self._ranks_ms = [0.0] * len(ring.nodes)
        self._compute_ms = 0.0
        self._aggregator = aggregator
        self._link_bytes: Counter[Hop] = Counter()
        self._link_trips: Counter[Hop] = Counter()
        self._all_reduce_ms: dict[int, float] = {}
        self._link_ms: dict[Hop, float] = defaultdict(float)

    @property
    def has_changed(self) -> bool:
        return self._busy_ms > 0

    def add_step(self, busy_ms: float, cost: StepCost, timings: tuple[RankTiming, ...]) -> None:
        self._busy_ms += busy_ms
        self._compute_ms += cost.compute_ms
        self._ranks_ms = [sum(pair) for pair in zip(self._ranks_ms, cost.ranks_ms, strict=True)]
        self._timings = timings[-len(self._ranks_ms) :]
        for rank, timing in enumerate(self._timings):
            if timing.collectives:  # a step that only frees caches has none
                self._all_reduce_ms[rank] = timing.all_reduce_ms / timing.collectives

    def add_traffic(self, link_bytes: Counter[Hop], timings: tuple[RankTiming, ...]) -> None:
        self._link_bytes += link_bytes
        self._link_trips.update(self._aggregator.link_trips(timings))
        for hop, ms in self._aggregator.link_ms(timings).items():
            self._link_ms[hop] += ms

    def announce_work(self, scheduler: Scheduler) -> EngineStats | None:
        """The last report again, if it says that the replica is idle. A first step may be long."""
        running = len(scheduler.kv_manager.requests)
        if self._reported.running or not running:
            return None
        self._reported = self._reported.model_copy(update={"running": running, "links": ()})
        return self._reported

    def forget_speeds(self) -> EngineStats:
        speeds = dict.fromkeys(("pace", "prefill", "token_time"))
        self._reported = self._reported.model_copy(update=speeds | {"links": ()})
        return self._reported

    def take(
        self,
        scheduler: Scheduler,
        pace: DecodeTiming | None,
        prefill: PrefillTiming | None,
        token_time: TokenTime | None,
    ) -> EngineStats:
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
            drafter_acceptance=speculation.drafter_acceptance if speculation else None,
            preemptions=scheduler.admission.preemptions,
            running=len(kv_manager.requests),
            waiting=len(scheduler.admission.waiting),
            running_kv=kv_manager.running_fraction,
            cached_kv=kv_manager.cached_fraction,
            depth=scheduler.depth,
            chunk_tokens=scheduler.chunk_sizer.latest,
            pace=pace,
            prefill=prefill,
            token_time=token_time,
            links=tuple(
                LinkLoad(
                    source=a,
                    target=b,
                    bytes=self._link_bytes[a, b],
                    ms=self._link_ms[a, b],
                    trips=self._link_trips[a, b],
                )
                for a, b in dict.fromkeys([*self._link_bytes, *self._link_ms])
            ),
            nodes=tuple(map(self._load, range(len(self._ranks_ms)))),
        )
        self._busy_ms, self._compute_ms, self._ranks_ms = 0.0, 0.0, [0.0] * len(self._ranks_ms)
        for totals in (self._link_bytes, self._link_trips, self._link_ms):
            totals.clear()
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
            all_reduce_ms=self._all_reduce_ms.get(rank),
        )

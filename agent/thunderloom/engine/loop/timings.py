"""Aggregates the ranks' timings of a step into times by node, and bytes and times by link."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from thunderloom.domain.metrics import NodeTiming
from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.frame import RankTiming

Hop = tuple[str, str]  # a link's source and target

_WAITED_MS = 0.05  # a shorter wait means that the frame was already there


class StepCost(NamedTuple):
    slowest_stage_ms: float
    compute_ms: float  # of all stages, each averaged over its members
    total_ms: float  # the stages with their all-reduces, plus the transfers between them
    link_bytes: int
    ranks_ms: list[float]  # each rank's own compute time


def with_latencies(
    timings: Sequence[RankTiming], stage_ends: Sequence[int], round_ms: float
) -> tuple[RankTiming, ...]:
    """Add each link's latency to the transfer times of one lap, which took `round_ms` to return.

    The Macs share no clock. But what no rank accounts for was spent on the links, and the pings
    say on which. If the frame had to queue at a rank, only the pings can be trusted, except in a
    lone tensor stage: there it queued behind what the links still held of the last collective.
    """
    held_ms = sum(timings[rank].stage_ms for rank in stage_ends)
    flight_ms = max(0.0, round_ms - held_ms - sum(timing.transfer_ms for timing in timings))
    rtts_ms = sum(timing.rtt_ms for timing in timings)
    if stage_ends and any(timing.wait_ms < _WAITED_MS for timing in timings):
        flight_ms = min(flight_ms, rtts_ms / 2)
    scale = flight_ms / rtts_ms if rtts_ms else 0.0
    return tuple(t._replace(transfer_ms=t.transfer_ms + scale * t.rtt_ms) for t in timings)


class TimingAggregator:
    """Reads timings that come in rank order, lap after lap."""

    def __init__(self, ring: Ring, *, is_mesh: bool = False) -> None:
        self._nodes, self._hops = ring.nodes, ring.hops
        # In a mesh, each rank that is not a neighbour sends as many bytes as the right one does.
        self._across = range(2, len(ring.nodes) - 1) if is_mesh and len(ring.groups) == 1 else ()
        self._groups = [ring.ranks_of(group[0]) for group in ring.groups]
        # For each tensor stage, the ranks whose incoming links carry its all-reduces.
        self._reducing = [
            ranks if len(ring.groups) == 1 else ranks[1:] for ranks in self._groups if ranks[1:]
        ]

    def cost(self, timings: Sequence[RankTiming]) -> StepCost:
        ranks = [self._of(timings, rank) for rank in range(len(self._nodes))]
        ranks_ms = [sum(timing.compute_ms for timing in own) for own in ranks]
        stages_ms = [sum(t.stage_ms for t in ranks[group[-1]]) for group in self._groups]
        return StepCost(
            max(stages_ms),
            sum(fmean(ranks_ms[group.start : group.stop]) for group in self._groups),
            sum(stages_ms) + sum(timing.transfer_ms for timing in timings),
            sum(timing.left_bytes + timing.right_bytes for timing in timings),
            ranks_ms,
        )

    def node_timings(
        self, timings: Sequence[RankTiming], latency_ms: float
    ) -> tuple[NodeTiming, ...]:
        by_node = []
        for rank, node in enumerate(self._nodes):
            own = self._of(timings, rank)
            busy_ms = {
                part: round(sum(getattr(timing, part) for timing in own), 3)
                for part in ("compute_ms", "transfer_ms", "all_reduce_ms", "peer_wait_ms")
            }
            # A request's first wait began before the request did.
            idle_ms = max(0.0, latency_ms - sum(busy_ms.values()))
            wait_ms = min(idle_ms, sum(timing.wait_ms for timing in own))
            by_node.append(NodeTiming(node=node, wait_ms=round(wait_ms, 3), **busy_ms))
        return tuple(by_node)

    def link_bytes(self, timings: Sequence[RankTiming]) -> Counter[Hop]:
        nodes = self._nodes
        link_bytes: Counter[Hop] = Counter()
        for index, timing in enumerate(timings):
            before, node, after = (nodes[(index + shift) % len(nodes)] for shift in (-1, 0, 1))
            link_bytes[before, node] += timing.left_bytes
            link_bytes[after, node] += timing.right_bytes
            for shift in self._across:
                link_bytes[nodes[(index + shift) % len(nodes)], node] += timing.right_bytes
        return link_bytes

    def link_ms(self, timings: Sequence[RankTiming]) -> dict[Hop, float]:
        """A stage's all-reduce time is divided between its links by their round-trip times."""
        link_ms: dict[Hop, float] = defaultdict(float)
        for rank, hop in enumerate(self._hops):
            link_ms[hop] += sum(timing.transfer_ms for timing in self._of(timings, rank))
        for ranks in self._reducing:
            total_ms = sum(timing.all_reduce_ms for timing in self._of(timings, ranks[-1]))
            weights = [self._of(timings, rank)[-1].rtt_ms or 1.0 for rank in ranks]
            for rank, weight in zip(ranks, weights, strict=True):
                source, target = self._hops[rank]
                for hop in ((source, target), (target, source)):
                    link_ms[hop] += total_ms * weight / sum(weights) / 2
        return link_ms

    def link_trips(self, timings: Sequence[RankTiming]) -> Counter[Hop]:
        """How often each link's latency was paid, at most: in each lap and each collective."""
        trips = Counter(dict.fromkeys(self._hops, len(timings) // len(self._nodes)))
        for ranks in self._reducing:
            collectives = sum(timing.collectives for timing in self._of(timings, ranks[-1]))
            trips.update({self._hops[rank]: 2 * len(ranks) * collectives for rank in ranks})
        return trips

    def _of(self, timings: Sequence[RankTiming], rank: int) -> Sequence[RankTiming]:
        return timings[rank :: len(self._nodes)]

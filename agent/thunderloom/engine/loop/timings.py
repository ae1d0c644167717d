"""Aggregates the ranks' timings of a step into times by node and bytes by link."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from thunderloom.domain.metrics import NodeTiming
from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.frame import RankTiming


class StepCost(NamedTuple):
    slowest_stage_ms: float
    compute_ms: float  # of all stages
    total_ms: float  # compute, plus the transfers between stages
    link_bytes: int
    ranks_ms: list[float]


class TimingAggregator:
    """Reads timings that come in rank order, lap after lap."""

    def __init__(self, ring: Ring, *, is_mesh: bool = False) -> None:
        self._nodes = ring.nodes
        # In a mesh, each rank that is not a neighbour sends as many bytes as the right one does.
        self._across = range(2, len(ring.nodes) - 1) if is_mesh and len(ring.groups) == 1 else ()
        # A group's members compute in lock step, and only the last sends the frame on afterwards.
        self._timed_by = [ring.ranks_of(node)[-1] for node in ring.nodes]

    def cost(self, timings: Sequence[RankTiming]) -> StepCost:
        ranks_ms = [self._compute_ms(timings, rank) for rank in self._timed_by]
        compute_ms = sum(ranks_ms[rank] for rank in set(self._timed_by))
        transfer_ms = sum(timing.transfer_ms for timing in timings)
        link_bytes = sum(timing.left_bytes + timing.right_bytes for timing in timings)
        return StepCost(max(ranks_ms), compute_ms, compute_ms + transfer_ms, link_bytes, ranks_ms)

    def node_timings(
        self, timings: Sequence[RankTiming], latency_ms: float
    ) -> tuple[NodeTiming, ...]:
        by_node = []
        for rank, node in enumerate(self._nodes):
            own = timings[rank :: len(self._nodes)]
            compute_ms = self._compute_ms(timings, self._timed_by[rank])
            transfer_ms = sum(timing.transfer_ms for timing in own)
            # A request's first wait began before the request did.
            idle_ms = max(0.0, latency_ms - compute_ms - transfer_ms)
            wait_ms = min(idle_ms, sum(timing.wait_ms for timing in own))
            by_node.append(
                NodeTiming(
                    node=node,
                    compute_ms=round(compute_ms, 3),
                    transfer_ms=round(transfer_ms, 3),
                    wait_ms=round(wait_ms, 3),
                )
            )
        return tuple(by_node)

    def link_bytes(self, timings: Sequence[RankTiming]) -> Counter[tuple[str, str]]:
        """Return the bytes sent, by source and target node."""
        nodes = self._nodes
        link_bytes: Counter[tuple[str, str]] = Counter()
        for index, timing in enumerate(timings):
            before, node, after = (nodes[(index + shift) % len(nodes)] for shift in (-1, 0, 1))
            link_bytes[before, node] += timing.left_bytes
            link_bytes[after, node] += timing.right_bytes
            for shift in self._across:
                link_bytes[nodes[(index + shift) % len(nodes)], node] += timing.right_bytes
        return link_bytes

    def _compute_ms(self, timings: Sequence[RankTiming], rank: int) -> float:
        return sum(timing.compute_ms for timing in timings[rank :: len(self._nodes)])

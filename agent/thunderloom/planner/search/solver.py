"""Finds the best replica layout and its partition of the layers, by branch and bound."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, partial
from math import inf
from typing import NamedTuple

from thunderloom.planner.prediction import Predictor
from thunderloom.planner.prediction.ring_time import RingTime
from thunderloom.planner.search.context_length import candidate_contexts, longest_fitting
from thunderloom.planner.search.memory_tables import MemoryTables
from thunderloom.planner.search.partition import (
    JUST_BELOW,
    Partition,
    best_trade_off,
    minimise_peak,
    minimise_sum,
    stage_costs,
)
from thunderloom.planner.search.query import Nodes, PlacementQuery
from thunderloom.planner.search.stage_groups import ReplicaLayout, nodes_of
from thunderloom.planner.search.time_tables import TimeTables

_BALANCE_WEIGHT = 1e-8  # breaks ties in decode speed towards balanced stages, which prefill faster


class _Score(NamedTuple):
    """A sort key: greater is better."""

    tokens: int
    speed: float
    negated_node_count: int


@dataclass(frozen=True)
class SolvedReplica:
    """A replica that fits: its layout, its partition and its predicted speed."""

    layout: ReplicaLayout
    partition: Partition
    context_tokens: int
    tokens_per_second: float  # throughput or decode speed, depending on the goal

    @property
    def nodes(self) -> Nodes:
        return nodes_of(self.layout)

    @property
    def score(self) -> _Score:
        return _score(self.layout, self.context_tokens, self.tokens_per_second)


class PartitionSolver:
    def __init__(
        self, query: PlacementQuery, predictor: Predictor, memory: MemoryTables, times: TimeTables
    ) -> None:
        self._predictor, self._memory, self._times = predictor, memory, times
        self._for_throughput = query.goal == "throughput"
        asked = query.workload.context_tokens
        grows = query.goal == "context"
        self._contexts = candidate_contexts(query.spec, asked) if grows else [asked]
        self._context_bound = cache(self._pooled_context)

    def best(
        self, layouts: Iterable[ReplicaLayout], incumbent: SolvedReplica | None = None
    ) -> SolvedReplica | None:
        """Solve layouts in order of their upper bounds, so that most are pruned unsolved."""
        bounds = [(self._upper_bound(layout), layout) for layout in layouts]
        for bound, layout in sorted(bounds, key=lambda pair: pair[0], reverse=True):
            if incumbent and bound <= incumbent.score:
                break
            found = self._solve(layout, incumbent) if bound.tokens and bound.speed else None
            if found and (incumbent is None or found.score > incumbent.score):
                incumbent = found
        return incumbent

    def _upper_bound(self, layout: ReplicaLayout) -> _Score:
        speed = self._speed_bound(layout, self._times.lower_bound_ms(layout, self._rows(layout)))
        return _score(layout, self._context_bound(frozenset(nodes_of(layout))), speed)

    def _pooled_context(self, nodes: frozenset[str]) -> int:
        """An upper bound: the longest context that would fit if the nodes' memory were pooled."""
        at_context = self._memory.at_context
        return (
            longest_fitting(self._contexts, lambda tokens: at_context(tokens).has_memory(nodes))
            or 0
        )

    def _solve(
        self, layout: ReplicaLayout, incumbent: SolvedReplica | None
    ) -> SolvedReplica | None:
        """The layout's best partition. None if it does not fit, or cannot beat the incumbent."""
        tokens = self._context(layout, incumbent.context_tokens if incumbent else 0)
        if tokens is None:
            return None
        tables = self._times.tables(layout, self._rows(layout))
        for ms, utilisation in zip(tables, self._memory.tables(layout, tokens), strict=True):
            ms[utilisation > 1] = inf
        if (quickest := minimise_sum(tables)) is None:
            return None
        to_beat = (
            incumbent.tokens_per_second if incumbent and incumbent.context_tokens == tokens else 0
        )
        if self._speed_bound(layout, sum(stage_costs(tables, quickest))) < to_beat * JUST_BELOW:
            return None
        if self._for_throughput:
            partition = best_trade_off(tables, quickest, partial(self._speed, layout), to_beat)
        else:
            partition = minimise_sum(ms * (1 + _BALANCE_WEIGHT * ms) for ms in tables) or quickest
        costs = stage_costs(tables, partition)
        return SolvedReplica(layout, partition, tokens, self._speed(layout, sum(costs), max(costs)))

    def _context(self, layout: ReplicaLayout, shortest: int) -> int | None:
        def fits(tokens: int) -> bool:
            tables = self._memory.tables(layout, tokens)
            partition = minimise_peak(tables)
            return partition is not None and max(stage_costs(tables, partition)) <= 1

        context_bound = self._context_bound(frozenset(nodes_of(layout)))
        first, *longer = (
            tokens for tokens in self._contexts if shortest <= tokens <= context_bound
        )
        if not longer:  # partitioning will show whether it fits
            return first
        return (longest_fitting(longer, fits) or first) if fits(first) else None

    def _speed_bound(self, layout: ReplicaLayout, total_ms: float) -> float:
        """An upper bound: the speed if the stages were perfectly balanced."""
        return self._speed(layout, total_ms, total_ms / len(layout))

    def _speed(self, layout: ReplicaLayout, total_ms: float, bottleneck_ms: float) -> float:
        if self._for_throughput:
            return self._predictor.throughput(RingTime(total_ms, bottleneck_ms), len(layout))
        return 1e3 / total_ms

    def _rows(self, layout: ReplicaLayout) -> int:
        return self._predictor.batch_rows(len(layout)) if self._for_throughput else 1


def _score(layout: ReplicaLayout, context_tokens: int, tokens_per_second: float) -> _Score:
    return _Score(context_tokens, round(tokens_per_second, 6), -len(nodes_of(layout)))

"""Runs a placement search: by speed where speeds are known, and otherwise by memory."""

from collections.abc import Iterator
from functools import cached_property
from typing import get_args

from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.strategy import Strategy
from thunderloom.planner.interleaving import interleave
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search.infeasibility import why_no_plan
from thunderloom.planner.search.layouts import ReplicaKind
from thunderloom.planner.search.memory_balancer import MemoryBalancer
from thunderloom.planner.search.memory_tables import MemoryTables
from thunderloom.planner.search.query import Nodes, PlacementQuery
from thunderloom.planner.search.replica_search import ReplicaSearch
from thunderloom.planner.search.ring_order import RingOrder
from thunderloom.planner.search.solver import PartitionSolver, SolvedReplica
from thunderloom.planner.search.time_tables import TimeTables

_REPLICA_KINDS: dict[Strategy, tuple[ReplicaKind, ...]] = {
    Strategy.PIPELINE: ("alone", "pipeline"),
    Strategy.TENSOR: ("tensor",),
    Strategy.HYBRID: ("hybrid",),
    Strategy.COPIES: (),
}
_WORTH_REORDERING_MS = 2.0  # less may be noise in the links' measurements


class PlacementSearch:
    def __init__(self, query: PlacementQuery, predictor: Predictor) -> None:
        self._query = query
        self._predictor = predictor
        self._memory = MemoryTables(query)
        self._balancer = MemoryBalancer(query, self._memory)
        self._order = RingOrder(query.nodes, predictor)
        self._interleaves = query.workload.tuning.schedule == "interleaved"

    def plans(self, strategy: Strategy | None) -> tuple[list[Plan], bool]:
        """The best plan of each kind, and whether speed chose them. They may not fit."""
        query = self._query
        for pools in query.pools_by_preference():
            if plans := [plan for pool in pools for plan in self._fastest(pool, strategy)]:
                return plans, True
            incomplete = (pool for pool in pools if not self._searched_exhaustively(pool))
            divided = (
                plan for pool in incomplete for plan in self._split_by_memory(pool, strategy)
            )
            if plans := list(filter(query.fits, divided)):
                return plans, False
        if plans := list(self._split_by_memory(query.nodes, strategy)):
            return plans, False
        raise ThunderloomError(why_no_plan(query, strategy))

    def spread(self, strategy: Strategy) -> Plan:
        """A plan over all nodes, in joining order."""
        query = self._query
        if plan := self._finalised(self._balancer.plan(query.nodes, strategy)):
            return plan
        raise ThunderloomError(why_no_plan(query, strategy))

    def _fastest(self, pool: Nodes, strategy: Strategy | None) -> Iterator[Plan]:
        known = tuple(filter(self._predictor.knows_speed, pool))
        if not known or not set(known).issuperset(self._query.pinned):
            return
        kinds = self._kinds(strategy)
        results = [[found] for kind in kinds if (found := self._replicas.best(known, kind))]
        if strategy is Strategy.COPIES or (strategy is None and self._query.goal != "context"):
            results.append(self._replicas.copies(known, self._kinds(None)))
        plans = (self._finalised(self._plan_of(replicas)) for replicas in results if replicas)
        yield from (plan for plan in plans if plan and self._query.fits(plan))

    def _split_by_memory(self, pool: Nodes, strategy: Strategy | None) -> Iterator[Plan]:
        if strategy is None and self._query.goal == "reply" and (alone := self._alone(pool)):
            yield alone  # a pipeline's Macs take turns, so one that holds the model is as fast
        ring, order = pool, self._order
        if order.ring_ms(order.best(pool)) < order.ring_ms(pool) - _WORTH_REORDERING_MS:
            ring = order.best(pool)
        usual = [Strategy.COPIES] * (self._query.goal == "throughput") + [Strategy.PIPELINE]
        for kind in [strategy] if strategy else usual:
            if plan := self._finalised(self._balancer.plan(ring, kind)):
                yield plan

    def _alone(self, pool: Nodes) -> Plan | None:
        """The model on the Mac with the most memory, which is usually the fastest, if it fits."""
        query = self._query
        plan = self._finalised(self._balancer.plan(query.by_memory(pool)[:1], Strategy.PIPELINE))
        return plan if plan and not self._interleaves and query.fits(plan) else None

    def _searched_exhaustively(self, pool: Nodes) -> bool:
        """Whether the search by speed tried every plan. Links may be unmeasured until deploy."""
        linked = {link.source for link in self._query.status.links}
        known = all(self._predictor.knows_speed(node) and node in linked for node in pool)
        return known and self._query.is_exhaustive

    def _kinds(self, strategy: Strategy | None) -> list[ReplicaKind]:
        kinds = _REPLICA_KINDS[strategy] if strategy else get_args(ReplicaKind)
        return [kind for kind in kinds if kind in ("pipeline", "hybrid") or not self._interleaves]

    def _plan_of(self, replicas: list[SolvedReplica]) -> Plan:
        cut_points = self._memory.cut_points
        return Plan(
            replicas=tuple(cut_points.replica(each.layout, each.partition) for each in replicas)
        )

    def _finalised(self, plan: Plan | None) -> Plan | None:
        query = self._query
        if plan and self._interleaves:
            plan = interleave(query.spec, plan, query.workload, query.free_bytes)
        return plan if plan and query.keeps_pins(plan) else None

    @cached_property
    def _replicas(self) -> ReplicaSearch:
        query, predictor = self._query, self._predictor
        times = TimeTables(query, predictor, self._memory.cut_points)
        solver = PartitionSolver(query, predictor, self._memory, times)
        return ReplicaSearch(query, self._order, times.single_node_ms, solver)

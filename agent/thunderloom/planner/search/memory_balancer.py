"""Placement by memory alone: used for unknown speeds, for local nodes, and when nothing fits."""

from collections.abc import Iterator
from math import inf

from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.strategy import Strategy
from thunderloom.planner.search.memory_tables import MemoryTables
from thunderloom.planner.search.partition import minimise_peak, stage_costs
from thunderloom.planner.search.query import Nodes, PlacementQuery
from thunderloom.planner.search.ring_order import order_by_pins
from thunderloom.planner.search.stage_groups import ReplicaLayout, group_by_memory, supports_width


class MemoryBalancer:
    """Fills each node's free memory equally. The plan may still not fit."""

    def __init__(self, query: PlacementQuery, memory: MemoryTables) -> None:
        self._query = query
        self._memory = memory

    def plan(self, ring: Nodes, strategy: Strategy) -> Plan | None:
        if strategy is Strategy.COPIES:
            replicas = list(self._copies(ring))
        else:
            replicas = list(filter(None, [self._replica(self._groups(ring, strategy))[1]]))
        plan = Plan(replicas=tuple(replicas)) if replicas else None
        return plan if plan and Strategy.of(plan) is strategy else None

    def _groups(self, ring: Nodes, strategy: Strategy) -> list[Nodes]:
        if strategy is Strategy.PIPELINE:
            return [(node,) for node in ring]
        if strategy is Strategy.TENSOR:
            return [ring]
        # Pair nodes of similar size. With an odd count, the largest is a stage by itself.
        rising = tuple(sorted(ring, key=self._query.capacity_bytes))
        return [rising[start : start + 2] for start in range(0, len(rising), 2)]

    def _copies(self, nodes: Nodes) -> Iterator[Replica]:
        """As many replicas as fit, each a pipeline over as few nodes as it needs."""
        pinned = self._query.pinned
        waiting = [node for node in self._query.by_memory(nodes) if node not in pinned]
        gathered = list(pinned)
        while True:
            utilisation, replica = self._replica([(node,) for node in gathered])
            if replica and utilisation <= 1:
                yield replica
                gathered = []
            if not waiting:
                return
            gathered.append(waiting.pop(0))

    def _replica(self, groups: list[Nodes]) -> tuple[float, Replica | None]:
        """Use every group, unless the model fits only without the smallest ones."""
        query, best = self._query, self._most_balanced(groups)
        spare = (group for group in groups if set(group).isdisjoint(query.pinned))
        for smallest in sorted(spare, key=lambda group: sum(map(query.capacity_bytes, group))):
            if best[0] <= 1:
                break
            groups = [group for group in groups if group != smallest]
            best = min(best, self._most_balanced(groups), key=lambda attempt: attempt[0])
        return best

    def _most_balanced(self, groups: list[Nodes]) -> tuple[float, Replica | None]:
        """The lowest possible peak memory utilisation, and the replica whose cuts achieve it."""
        best: tuple[float, Replica | None] = inf, None
        for layout in self._layouts(groups):
            tables = self._memory.tables(layout, self._query.workload.context_tokens)
            partition = minimise_peak(tables)
            if partition and (peak := max(stage_costs(tables, partition))) < best[0]:
                best = peak, self._memory.cut_points.replica(layout, partition)
        return best

    def _layouts(self, groups: list[Nodes]) -> Iterator[ReplicaLayout]:
        query = self._query
        if not groups or not all(supports_width(query.spec, len(group)) for group in groups):
            return
        orders = [groups]
        if query.spec.draft:  # the leader hosts the draft model, so try the largest node there
            rising = (tuple(sorted(group, key=query.capacity_bytes)) for group in groups)
            orders.append(sorted(rising, key=lambda group: query.capacity_bytes(group[-1])))
        if query.pins:
            orders += [order_by_pins(query, order) for order in orders]
        for order in orders:
            yield tuple(group_by_memory(query, group, group == order[-1]) for group in order)

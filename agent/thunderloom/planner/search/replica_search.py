"""Chooses the nodes of the best replica, and of the best set of replicas."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations

from thunderloom.planner.search.layouts import LayoutEnumerator, ReplicaKind
from thunderloom.planner.search.query import Nodes, PlacementQuery
from thunderloom.planner.search.ring_order import RingOrder
from thunderloom.planner.search.solver import PartitionSolver, SolvedReplica

_LOCAL_SEARCH_ROUNDS = 3  # each adds, drops or swaps one node


class ReplicaSearch:
    def __init__(
        self,
        query: PlacementQuery,
        order: RingOrder,
        single_node_ms: Mapping[str, float],
        solver: PartitionSolver,
    ) -> None:
        self._query = query
        self._solver = solver
        self._single_node_ms = single_node_ms
        self._order = order
        self._layouts = LayoutEnumerator(query, order, single_node_ms)

    def best(self, pool: Nodes, kind: ReplicaKind) -> SolvedReplica | None:
        if self._query.is_exhaustive:
            return self._best_among(_subsets(pool), kind)
        if kind == "alone":
            return self._best_among(((node,) for node in pool), kind)
        prefixes = (
            prefix
            for ordering in self._orderings(pool)
            for prefix in self._prefixes(ordering, kind)
        )
        best = self._best_among(prefixes, kind)
        for _ in range(_LOCAL_SEARCH_ROUNDS if kind == "pipeline" else 0):
            incumbent = best
            best = best and self._best_among(self._neighbourhood(best.nodes, pool), kind, best)
            if best is incumbent:
                break
        return best

    def copies(self, pool: Nodes, kinds: Sequence[ReplicaKind]) -> list[SolvedReplica]:
        """The two or more replicas with the highest total speed. Empty if there are none."""
        exhaustive = self._query.is_exhaustive
        kinds = kinds if exhaustive else [kind for kind in kinds if kind != "hybrid"]

        @cache
        def replica_on(nodes: Nodes) -> SolvedReplica | None:
            pinned = [node in nodes for node in self._query.pinned]
            layouts = (each for kind in kinds for each in self._layouts.of(nodes, kind))
            return self._solver.best(layouts) if all(pinned) or not any(pinned) else None

        def every_way(left: Nodes) -> Iterator[list[SolvedReplica]]:
            yield []
            for nodes in _subsets(left):
                if found := replica_on(nodes):
                    later = _without(left[left.index(nodes[0]) :], nodes)
                    yield from ([found, *others] for others in every_way(later))

        def smallest_first(ordering: Nodes) -> list[SolvedReplica]:
            found = next(filter(None, map(replica_on, self._prefixes(ordering, "pipeline"))), None)
            return [found, *smallest_first(_without(ordering, found.nodes))] if found else []

        ways = every_way(pool) if exhaustive else map(smallest_first, self._orderings(pool))
        return max(filter(self._are_copies, ways), key=_combined_score, default=[])

    def _are_copies(self, replicas: list[SolvedReplica]) -> bool:
        used = {node for replica in replicas for node in replica.nodes}
        return len(replicas) > 1 and used.issuperset(self._query.pinned)

    def _best_among(
        self, choices: Iterable[Nodes], kind: ReplicaKind, incumbent: SolvedReplica | None = None
    ) -> SolvedReplica | None:
        pinned = self._query.pinned
        distinct = {frozenset(nodes): nodes for nodes in choices}
        allowed = (nodes for key, nodes in distinct.items() if key.issuperset(pinned))
        large_enough = filter(self._query.has_memory, allowed)
        layouts = (each for nodes in large_enough for each in self._layouts.of(nodes, kind))
        return self._solver.best(layouts, incumbent)

    def _orderings(self, pool: Nodes) -> Iterator[Nodes]:
        """The pool sorted by speed, by memory and by link cost, with the pinned nodes first."""
        by_speed = tuple(sorted(self._query.by_memory(pool), key=self._single_node_ms.__getitem__))
        by_memory = self._query.by_memory(by_speed)
        by_links = self._order.walk(by_speed[0], by_speed)
        for ordering in dict.fromkeys([by_speed, by_memory, by_links]):
            yield self._query.pinned + _without(ordering, self._query.pinned)

    def _prefixes(self, ordering: Nodes, kind: ReplicaKind) -> list[Nodes]:
        """The prefixes with enough memory. Tensor-parallel layouts cost more, so try only a few."""
        prefixes = [ordering[:count] for count in range(1, len(ordering) + 1)]
        large_enough = list(filter(self._query.has_memory, prefixes))
        if kind == "pipeline":
            return large_enough
        powers_of_two = (prefix for prefix in large_enough if len(prefix).bit_count() == 1)
        return [*large_enough[:2], *powers_of_two, *large_enough[-1:]]

    def _neighbourhood(self, nodes: Nodes, pool: Nodes) -> Iterator[Nodes]:
        """The node sets that differ from `nodes` by adding, dropping or swapping one node."""
        others = _without(pool, nodes)
        newcomers = {
            *sorted(others, key=self._single_node_ms.__getitem__)[:1],
            *self._query.by_memory(others)[:1],
        }
        yield from ((*nodes, other) for other in others)
        for node in nodes:
            rest = _without(nodes, (node,))
            yield rest
            yield from ((*rest, other) for other in sorted(newcomers))


def _subsets(pool: Nodes) -> Iterator[Nodes]:
    return (nodes for count in range(1, len(pool) + 1) for nodes in combinations(pool, count))


def _without(nodes: Nodes, gone: Nodes) -> Nodes:
    return tuple(node for node in nodes if node not in gone)


def _combined_score(replicas: list[SolvedReplica]) -> tuple[int, float]:
    shortest = min(replica.context_tokens for replica in replicas)
    return shortest, sum(replica.tokens_per_second for replica in replicas)

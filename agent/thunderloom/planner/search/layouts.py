"""Enumerates replica layouts: all of them in a small cluster, and the likely ones otherwise."""

from collections.abc import Iterator, Mapping
from functools import cache
from itertools import combinations, pairwise, permutations, product
from typing import Literal

from thunderloom.planner.search.query import Nodes, PlacementQuery
from thunderloom.planner.search.ring_order import RingOrder, order_by_pins, with_leader
from thunderloom.planner.search.stage_groups import ReplicaLayout, StageGroup, group_choices

ReplicaKind = Literal["alone", "pipeline", "tensor", "hybrid"]  # of one replica

_MAX_GROUP_NODES = 8  # as many as an RDMA mesh can join
_HYBRID_WIDTHS = (2, 4, _MAX_GROUP_NODES)


class LayoutEnumerator:
    def __init__(
        self, query: PlacementQuery, order: RingOrder, single_node_ms: Mapping[str, float]
    ) -> None:
        self._query = query
        self._single_node_ms = single_node_ms
        self._choices = cache(self._list_choices)
        # Among equal rings the fastest node comes last, where the output head is.
        self._ring = cache(lambda nodes: order.best(tuple(sorted(nodes, key=self._slowness))))

    def of(self, nodes: Nodes, kind: ReplicaKind) -> Iterator[ReplicaLayout]:
        """The layouts of this kind that use all of `nodes`."""
        exhaustive = self._query.is_exhaustive
        for groups in _every_grouping(nodes) if exhaustive else self._likely_groupings(nodes, kind):
            if _kind_of(groups) == kind:
                choices = [self._choices(group, group == groups[-1]) for group in groups]
                if exhaustive:
                    yield from product(*map(dict.fromkeys, choices))
                else:
                    yield from _uniform_choices(choices)

    def _likely_groupings(self, nodes: Nodes, kind: ReplicaKind) -> Iterator[list[Nodes]]:
        query, ring = self._query, self._ring(frozenset(nodes))
        rings = [ring]
        if kind == "pipeline":
            rings.append(with_leader(ring, max(ring, key=self._slowness)))
        if query.spec.draft:
            rings.append(with_leader(ring, max(ring, key=query.capacity_bytes)))
        widths = {"tensor": [_MAX_GROUP_NODES], "hybrid": _HYBRID_WIDTHS}.get(kind, [1])
        for order, width in product(dict.fromkeys(rings), widths):
            groups = [order[start : start + width] for start in range(0, len(order), width)]
            yield groups
            if query.pins:
                yield order_by_pins(query, groups)

    def _list_choices(self, nodes: Nodes, leads: bool) -> list[StageGroup]:
        return list(group_choices(self._query, nodes, leads, self._single_node_ms))

    def _slowness(self, node: str) -> tuple[float, int]:
        return -self._single_node_ms[node], self._query.nodes.index(node)


def _every_grouping(nodes: Nodes) -> Iterator[list[Nodes]]:
    count = len(nodes)
    for ring, stages in product(permutations(nodes), range(count)):
        for boundaries in combinations(range(1, count), stages):
            yield [ring[start:stop] for start, stop in pairwise((0, *boundaries, count))]


def _uniform_choices(choices: list[list[StageGroup]]) -> Iterator[ReplicaLayout]:
    """Two layouts: every group's shares by speed, or all by memory (its last two choices)."""
    if all(choices):
        yield from dict.fromkeys(tuple(each[at % len(each)] for each in choices) for at in (-2, -1))


def _kind_of(groups: list[Nodes]) -> ReplicaKind:
    shared = any(len(group) > 1 for group in groups)
    if len(groups) == 1:
        return "tensor" if shared else "alone"
    return "hybrid" if shared else "pipeline"

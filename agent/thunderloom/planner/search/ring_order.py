"""Orders nodes into a ring with a nearest-neighbour heuristic."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search.query import Nodes, PlacementQuery

_NO_LINK_MS = 1e9  # not infinite, so that one missing link is still better than two


class RingOrder:
    def __init__(self, nodes: Nodes, predictor: Predictor) -> None:
        def hops_ms(source: str, carries_hidden: bool) -> dict[str, float]:
            hop_ms = predictor.hop_ms
            return {to: min(hop_ms(source, to, 1, carries_hidden), _NO_LINK_MS) for to in nodes}

        self._hidden_ms = {node: hops_ms(node, carries_hidden=True) for node in nodes}
        self._tokens_ms = {node: hops_ms(node, carries_hidden=False) for node in nodes}

    def ring_ms(self, ring: Nodes) -> float:
        """The time of all hops. The one from the leader to the first node carries only tokens."""
        onward_ms = sum(self._hidden_ms[source][target] for source, target in pairwise(ring))
        return onward_ms + self._tokens_ms[ring[-1]][ring[0]]

    def best(self, nodes: Nodes) -> Nodes:
        """The best nearest-neighbour tour from any start. Ties keep the order given."""
        walks = (self.walk(start, nodes) for start in nodes)
        rings = (ring for walk in walks for ring in (walk, walk[::-1]))
        return min(rings, key=lambda ring: round(self.ring_ms(ring), 9))

    def walk(self, start: str, nodes: Nodes) -> Nodes:
        """The nearest-neighbour tour from `start`."""
        walk, left = [start], [node for node in nodes if node != start]
        while left:
            walk.append(min(left, key=self._hidden_ms[walk[-1]].__getitem__))
            left.remove(walk[-1])
        return tuple(walk)


def with_leader(ring: Nodes, leader: str) -> Nodes:
    """Rotate the ring so that `leader` is its last node."""
    after = ring.index(leader) + 1
    return ring[after:] + ring[:after]


def order_by_pins(query: PlacementQuery, groups: Sequence[Nodes]) -> list[Nodes]:
    """Move each pinned group to about where its layers fall among the others."""
    free = [group for group in groups if set(group).isdisjoint(query.pinned)]

    def places() -> Iterator[tuple[float, Nodes]]:
        yield from (((at + 0.5) / len(free), group) for at, group in enumerate(free))
        for group in groups:
            if layers := [layer for layer, node in query.pins.items() if node in group]:
                yield min(layers) / max(1, query.spec.layer_count - 1), group

    return [group for _, group in sorted(places())]

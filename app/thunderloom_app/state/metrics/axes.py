"""The column labels of a Series: every node, stage and link of the replicas in it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import permutations

from thunderloom.domain.plan import Plan
from thunderloom.domain.ring import Ring

StageNodes = tuple[str, ...]  # the nodes of a stage
Hop = tuple[str, str]  # a link's source and target
Capacities = Mapping[Hop, float]  # bytes per second, for the measured links


@dataclass(frozen=True)
class Axes:
    replicas: tuple[str, ...]  # each in plan notation
    nodes: tuple[str, ...]
    groups: tuple[StageNodes, ...]
    links: tuple[Hop, ...]

    @classmethod
    def of(cls, replicas: Iterable[str]) -> "Axes":
        names = tuple(dict.fromkeys(replicas))
        groups = tuple(dict.fromkeys(group for name in names for group in cls.groups_of(name)))
        nodes = tuple(dict.fromkeys(node for group in groups for node in group))
        rings = (Ring.of(replica) for name in names for replica in Plan.parse(name).replicas)
        hops = [hop for ring in rings if ring for hop in (*ring.hops[1:], *ring.hops[:1])]
        # All-reduces use both directions, and in an RDMA mesh every pair of a stage's nodes.
        back = ((target, source) for source, target in hops)
        within = (hop for group in groups for hop in permutations(group, 2))
        links = tuple(dict.fromkeys([*hops, *back, *within]))
        return cls(names, nodes, groups, links)

    @staticmethod
    @lru_cache(maxsize=64)
    def groups_of(replica: str) -> tuple[StageNodes, ...]:
        return tuple(dict.fromkeys(stage.nodes for stage in Plan.parse(replica).stages))

    def columns_of(self, group: StageNodes) -> list[int]:
        return [self.nodes.index(node) for node in group]

    def common_indices(self, other: "Axes", axis: str) -> tuple[list[int], list[int]]:
        """For the labels that both have on `axis`: their indices in `self`, and in `other`."""
        here, there = getattr(self, axis), getattr(other, axis)
        names = [name for name in here if name in there]
        return list(map(here.index, names)), list(map(there.index, names))

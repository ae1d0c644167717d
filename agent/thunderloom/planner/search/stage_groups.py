"""Stage groups (a stage's nodes and their tensor-parallel shares), and how shares are chosen."""

from collections.abc import Iterator, Mapping, Sequence
from math import gcd, sqrt
from typing import NamedTuple

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Member, Stage
from thunderloom.planner.search.query import Nodes, PlacementQuery

_LARGEST_SHARE = 12  # fine enough for Macs' memory sizes, and still readable in a plan
_PARTS_PER_MEMBER = 8
_ROUNDING_MARGIN = 1.1  # heads are indivisible, so a member may get more than its share


class StageGroup(NamedTuple):
    """The nodes of one stage and their shares, before it is given layers."""

    nodes: Nodes
    shares: tuple[int, ...]

    @classmethod
    def equal(cls, nodes: Nodes) -> "StageGroup":
        return cls(nodes, (1,) * len(nodes))

    @classmethod
    def reduced(cls, nodes: Nodes, shares: Sequence[int]) -> "StageGroup":
        divisor = gcd(*shares)
        return cls(nodes, tuple(share // divisor for share in shares))

    def stage(self, first: int, last: int) -> Stage:
        members = (Member(node=n, share=s) for n, s in zip(self.nodes, self.shares, strict=True))
        return Stage(first=first, last=last, members=tuple(members))


# One replica's stages in ring order, before the layers are cut.
ReplicaLayout = tuple[StageGroup, ...]


def nodes_of(layout: ReplicaLayout) -> Nodes:
    return tuple(node for group in layout for node in group.nodes)


def supports_width(spec: ModelSpec, width: int) -> bool:
    splitting = spec.splitting
    in_equal_parts = splitting.shares == "equal" and splitting.equal_parts % width == 0
    return width == 1 or splitting.shares == "any" or in_equal_parts


def group_choices(
    query: PlacementQuery, nodes: Nodes, leads: bool, single_node_ms: Mapping[str, float]
) -> Iterator[StageGroup]:
    """Equal shares, shares by speed and shares by memory, as far as the model allows them."""
    if not supports_width(query.spec, len(nodes)):
        return
    yield StageGroup.equal(nodes)
    if len(nodes) > 1 and query.spec.splitting.shares == "any":
        yield _group_by_speed(query, nodes, leads, single_node_ms)
        yield group_by_memory(query, nodes, leads)


def group_by_memory(query: PlacementQuery, nodes: Nodes, leads: bool) -> StageGroup:
    if query.spec.splitting.shares == "equal":
        return StageGroup.equal(nodes)
    capacities = _capacities(query, nodes, leads)
    return StageGroup.reduced(
        nodes, [max(1, round(_LARGEST_SHARE * r / max(capacities))) for r in capacities]
    )


def _group_by_speed(
    query: PlacementQuery, nodes: Nodes, leads: bool, single_node_ms: Mapping[str, float]
) -> StageGroup:
    """Give each unit of work to the member that would finish it first, within its memory."""
    parts = _PARTS_PER_MEMBER * len(nodes)
    capacities, shares = _capacities(query, nodes, leads), [1] * len(nodes)
    slack = sum(capacities) / query.model_bytes
    part_bytes = query.model_bytes / parts * min(_ROUNDING_MARGIN, sqrt(slack)) if slack >= 1 else 0

    def with_one_more(member: int) -> tuple[float, float]:
        share = shares[member] + 1
        return max(1, share * part_bytes / capacities[member]), share * single_node_ms[
            nodes[member]
        ]

    for _ in range(parts - len(nodes)):
        shares[min(range(len(nodes)), key=with_one_more)] += 1
    return StageGroup.reduced(nodes, shares)


def _capacities(query: PlacementQuery, nodes: Nodes, leads: bool) -> list[int]:
    return [query.capacity_bytes(node, leads and node == nodes[-1]) for node in nodes]

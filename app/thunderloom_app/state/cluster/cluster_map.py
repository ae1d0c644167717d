"""The graph that the Cluster screen draws: the current cabling, or the recommended one."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

from thunderloom.domain.node import LINK_TITLES, Link, LinkKind
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_rate
from thunderloom.planner.network.cabling import Cabling
from thunderloom.planner.network.topology import Pair, Topology
from thunderloom_app.state.formatting import join_with_dots

EdgeKind = LinkKind | Literal["missing"]


@dataclass(frozen=True)
class MapEdge:
    ends: Pair  # a single Mac means a spoke from it to the shared network
    kind: EdgeKind
    labels: tuple[str, ...] = ()  # alternative texts, longest first


@dataclass(frozen=True)
class ClusterMap:
    order: tuple[str, ...] = ()
    edges: tuple[MapEdge, ...] = ()
    network: str | None = None  # the title at the centre, where spokes meet


def current_map(status: Status, topology: Topology) -> ClusterMap:
    """Each cable, and a spoke for each Mac whose tensors cross a switch or Wi-Fi."""
    edges = {
        pair: MapEdge(pair, kind, (join_with_dots(LINK_TITLES[kind], "not in use"), "Not in use"))
        for pair, kind in topology.cables.items()
    }
    spokes: dict[str, set[LinkKind]] = defaultdict(set)
    # The slower direction comes last, and so gives the label.
    for link in sorted(status.links, key=lambda link: -link.capacity_bytes_per_s):
        pair = frozenset((link.source, link.target))
        if len(topology.order) == 2 or topology.cables.get(pair) == link.kind:
            edges[pair] = MapEdge(pair, link.kind, _labels(link))
        elif not link.via:
            for name in pair:
                spokes[name].add(link.kind)
    for name, kinds in spokes.items():
        edges[frozenset({name})] = MapEdge(frozenset({name}), _common_kind(kinds))
    network = LINK_TITLES[_common_kind(set().union(*spokes.values()))] if spokes else None
    return ClusterMap(_with_offline(status, topology.order), tuple(edges.values()), network)


def recommended_map(status: Status, cabling: Cabling) -> ClusterMap:
    edges = (
        MapEdge(pair, "missing", ("Add a cable", "Add"))
        if pair in cabling.missing
        else MapEdge(pair, "thunderbolt")
        for pair in sorted(cabling.cables, key=sorted)
    )
    return ClusterMap(_with_offline(status, cabling.order), tuple(edges))


def _labels(link: Link) -> tuple[str, ...]:
    rate = format_rate(link.capacity_bytes_per_s)
    return join_with_dots(LINK_TITLES[link.kind], rate), rate


def _common_kind(kinds: set[LinkKind]) -> LinkKind:
    return next(iter(kinds)) if len(kinds) == 1 else "other"


def _with_offline(status: Status, order: tuple[str, ...]) -> tuple[str, ...]:
    return (*order, *(node.name for node in status.nodes if not node.online))

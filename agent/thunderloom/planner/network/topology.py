"""Recognises the network topology that the Macs' cables form."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from thunderloom.domain.cables import find_cables
from thunderloom.domain.node import LINK_TITLES, Link, LinkKind, Node
from thunderloom.domain.status import Status

Shape = Literal["pair", "daisy chain", "ring", "mesh", "star", "tree", "partial mesh"]
Pair = frozenset[str]


@dataclass(frozen=True)
class Topology:
    shape: Shape | None  # None: one Mac, or too little is measured yet
    order: tuple[str, ...]  # along the cables, as far as they lead
    cables: Mapping[Pair, LinkKind]
    hub: str | None = None  # the Mac at the centre of a star
    shared: LinkKind | None = None  # the network at the centre of a star

    def __str__(self) -> str:
        count = len(self.order)
        if self.shape is None:
            return "One Mac" if count == 1 else "Not known until the links are measured"
        if self.shared == "loopback":
            return f"{count} nodes on one machine"
        if self.shared:
            network = "Wi-Fi" if self.shared == "wifi" else "one network"
            return f"A star of {count} Macs, which share {network}"
        kinds = {LINK_TITLES[kind] for kind in self.cables.values() if kind != "other"}
        over = f", over {' and '.join(sorted(kinds))}" if kinds else ""
        around = f" around {self.hub}" if self.hub else ""
        macs = "Macs" if self.shape == "pair" else f"{count} Macs"
        return f"A {self.shape} of {macs}{around}{over}"


def recognise_topology(status: Status) -> Topology:
    nodes = [node for node in status.nodes if node.online]
    names = [node.name for node in nodes]
    direct = [path for path in status.paths if not path.via]
    cables = _private_paths(direct)
    for pair in thunderbolt_cables(nodes):
        cables[pair] = "thunderbolt"
    order = _walk(names, cables)
    if len(names) < 2:
        return Topology(None, order, cables)
    if _spans(names, cables):
        degrees = Counter(name for pair in cables for name in pair)
        shape = _shape(len(names), len(cables), max(degrees.values()), min(degrees.values()))
        hub = degrees.most_common(1)[0][0] if shape == "star" else None
        return Topology(shape, order, cables, hub=hub)
    if kind := _shared_by_all(names, direct):
        return Topology("star", order, cables, shared=kind)
    joined = _spans(names, {*cables, *map(_pair, direct)})
    return Topology("partial mesh" if joined else None, order, cables)


def thunderbolt_cables(nodes: Sequence[Node]) -> set[Pair]:
    """The cabled pairs, read from the ports, so that a cable counts before it has an address."""
    return {frozenset(end.node.name for end in cable.ends) for cable in find_cables(nodes)}


def _shape(macs: int, cables: int, most: int, fewest: int) -> Shape:
    """The shape of a connected graph, from its size and its highest and lowest degree."""
    if macs == 2:
        return "pair"
    if cables == macs - 1:
        return "daisy chain" if most == 2 else "star" if most == cables else "tree"
    return "mesh" if fewest == macs - 1 else "ring" if most == 2 else "partial mesh"


def _private_paths(paths: Sequence[Link]) -> dict[Pair, LinkKind]:
    """A wired path is a cable when the interface at each end leads to no other Mac."""
    reached = _reached(paths)
    return {
        _pair(path): path.kind
        for path in sorted(paths, key=lambda path: path.capacity_bytes_per_s)
        if path.kind not in ("wifi", "loopback")
        and len(reached[path.source, path.interface]) == 1
        and len(reached[path.target, path.target_interface]) == 1
    }


def _shared_by_all(names: Sequence[str], paths: Sequence[Link]) -> LinkKind | None:
    wide = {end for end, others in _reached(paths).items() if len(others) == len(names) - 1}
    shared = [path for path in paths if (path.source, path.interface) in wide]
    if {name for name, _ in wide} != set(names):
        return None
    return max(shared, key=lambda path: path.capacity_bytes_per_s).kind


def _reached(paths: Sequence[Link]) -> dict[tuple[str, str | None], set[str]]:
    """The Macs that each Mac's interface leads to."""
    reached = defaultdict(set)
    for path in paths:
        reached[path.source, path.interface].add(path.target)
        reached[path.target, path.target_interface].add(path.source)
    return reached


def _spans(names: Sequence[str], pairs: Collection[Pair]) -> bool:
    return len(_follow(names[0], names, pairs, [])) == len(names)


def _walk(names: Sequence[str], pairs: Collection[Pair]) -> tuple[str, ...]:
    """The Macs in depth-first order along the cables, starting from an end if there is one."""
    walked: list[str] = []
    for name in sorted(names, key=lambda name: sum(name in pair for pair in pairs) != 1):
        _follow(name, names, pairs, walked)
    return tuple(walked)


def _follow(
    name: str, names: Sequence[str], pairs: Collection[Pair], walked: list[str]
) -> list[str]:
    if name not in walked:
        walked.append(name)
        for other in names:
            if frozenset((name, other)) in pairs:
                _follow(other, names, pairs, walked)
    return walked


def _pair(path: Link) -> Pair:
    return frozenset((path.source, path.target))

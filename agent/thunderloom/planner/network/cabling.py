"""Recommends how to connect the Macs with Thunderbolt cables."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise

from thunderloom.domain.node import Node
from thunderloom.domain.status import Status
from thunderloom.planner.network.topology import Pair, Shape, recognise_topology, thunderbolt_cables

_MAX_MESH = 8  # JACCL's limit


@dataclass(frozen=True)
class Cabling:
    shape: Shape | None  # None: the ports are unknown, or too few
    order: tuple[str, ...]
    verdict: str
    notes: tuple[str, ...] = ()  # sentences
    cables: frozenset[Pair] = frozenset()
    missing: frozenset[Pair] = frozenset()
    rdma: bool | None = None


def recommend_cabling(status: Status) -> Cabling | None:
    """The best cabling, keeping as many existing cables as possible. None for one Mac."""
    nodes = [node for node in status.nodes if node.online]
    if len(nodes) < 2:
        return None
    order = recognise_topology(status).order
    ports = {node.name: count for node in nodes if (count := _usable_ports(node)) is not None}
    if unknown := [name for name in order if name not in ports]:
        note = f"The Thunderbolt ports of {_listed(unknown)} are not known."
        return Cabling(None, order, "No cabling can be advised", (note,))
    shape = _best_shape(list(ports.values()))
    if shape is None:
        short = _listed([name for name in order if ports[name] < 2])
        note = f"Too few Thunderbolt ports are free on {short}. Free some, or use Ethernet."
        return Cabling(None, order, "No cabling can be advised", (note,))
    present = thunderbolt_cables(nodes)
    if shape == "ring":
        line = _chain_order(ports, present)
        first = line.index(order[0])  # so that the Macs keep their places in a drawing
        order = line[first:] + line[:first]
        wanted = frozenset(map(frozenset, pairwise((*order, order[0]))))
    elif shape == "daisy chain":
        order = _chain_order(ports, present)
        wanted = frozenset(map(frozenset, pairwise(order)))
    else:
        wanted = frozenset(map(frozenset, combinations(order, 2)))
    rdma, rdma_note = _rdma(nodes, shape)
    notes = [_to_add(order, wanted - present), rdma_note]
    if shape in ("ring", "mesh") and not all(_bridge_is_off(node) for node in nodes):
        notes.append(
            "Turn the Thunderbolt Bridge off on every Mac first: a loop floods the network."
        )
    best = "One Thunderbolt cable" if shape == "pair" else f"A {shape} of {len(wanted)} cables"
    verdict = f"{best} suits these Macs"
    return Cabling(shape, order, verdict, tuple(notes), wanted, wanted - present, rdma)


def _usable_ports(node: Node) -> int | None:
    """The number of ports that are empty or lead to a Mac, rather than to a drive or a display."""
    if node.thunderbolt is None or not node.thunderbolt.ports:
        return None
    return sum(bool(port.far_bus or not port.gigabits_per_s) for port in node.thunderbolt.ports)


def _best_shape(ports: Sequence[int]) -> Shape | None:
    if min(ports) >= len(ports) - 1 and len(ports) <= _MAX_MESH:
        return "pair" if len(ports) == 2 else "mesh"
    if min(ports) >= 2:
        return "ring"
    return "daisy chain" if min(ports) == 1 and ports.count(1) <= 2 else None


def _chain_order(ports: Mapping[str, int], present: Collection[Pair]) -> tuple[str, ...]:
    """Order the Macs into a chain by joining segments. A Mac with one port stays at an end."""
    pieces: list[tuple[str, ...]] = [(name,) for name in ports]

    def joins() -> list[tuple[tuple[str, ...], tuple[str, ...]]]:
        return [
            (left, right)
            for one, other in combinations(pieces, 2)
            for left in (one, one[::-1])
            for right in (other, other[::-1])
            if all(ports[name] > 1 for name in (left + right)[1:-1])
            and (len(pieces) == 2 or ports[left[0]] > 1 or ports[right[-1]] > 1)
        ]

    while len(pieces) > 1:
        left, right = max(joins(), key=lambda join: {join[0][-1], join[1][0]} in present)
        rest = [piece for piece in pieces if piece[0] not in left + right]
        pieces = [left + right, *rest]
    return pieces[0]


def _to_add(order: Sequence[str], missing: Collection[Pair]) -> str:
    pairs = [f"{a} to {b}" for a, b in combinations(order, 2) if frozenset((a, b)) in missing]
    return f"Connect {_listed(pairs)}." if pairs else "Nothing is missing."


def _rdma(nodes: Sequence[Node], shape: Shape) -> tuple[bool | None, str]:
    generations = {node.name: node.thunderbolt and node.thunderbolt.generation for node in nodes}
    if older := [name for name, generation in generations.items() if generation and generation < 5]:
        return False, f"Tensors will use TCP, since Thunderbolt 5 is absent from {_listed(older)}."
    if unknown := [name for name, generation in generations.items() if not generation]:
        return None, f"The Thunderbolt generation of {_listed(unknown)} is not known."
    if shape == "daisy chain":
        return False, "Tensors will use TCP until the chain is closed into a ring."
    return True, "With Thunderbolt 5 cables, they can use RDMA."


def _bridge_is_off(node: Node) -> bool:
    return node.thunderbolt is not None and node.thunderbolt.bridge_on is False


def _listed(items: Sequence[str], at_most: int = 4) -> str:
    if len(items) > at_most:
        items = [*items[: at_most - 1], f"{len(items) - at_most + 1} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))

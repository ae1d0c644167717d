"""Chooses a replica's transport: RDMA if every link is ready, and otherwise TCP with the reason."""

from collections.abc import Sequence
from itertools import combinations

from thunderloom.domain.cables import cables_between
from thunderloom.domain.node import Node
from thunderloom.domain.plan import Plan
from thunderloom.domain.rdma import ready_cables, why_cable_unready, why_mac_unready
from thunderloom.domain.ring import Ring
from thunderloom.domain.status import Status
from thunderloom.domain.transport import JacclConfig, Transport, TransportKind

MESH_MOST_RANKS = 8
RING_MOST_CABLES = 4  # between two neighbours

_Pairs = list[tuple[int, int]]  # of ranks


def choose_transports(plan: Plan, status: Status) -> tuple[Transport, ...]:
    """A transport for each replica that spans several nodes."""
    rings = (ring for ring in map(Ring.of, plan.replicas) if ring and ring.hops)
    by_name = {node.name: node for node in status.nodes}
    return tuple(choose_transport([by_name[name] for name in ring.nodes]) for ring in rings)


def choose_transport(ranks: Sequence[Node]) -> Transport:
    def over(kind: TransportKind, reason: str, fabric: JacclConfig | None = None) -> Transport:
        return Transport(leader=ranks[-1].name, kind=kind, reason=reason, fabric=fabric)

    size = len(ranks)
    neighbours = [(rank, (rank + 1) % size) for rank in range(size)]
    everyone = list(combinations(range(size), 2))
    if reason := _unready_mac(ranks) or _unready_pair(ranks, neighbours):
        return over("tcp", reason)
    too_many = f"A mesh holds at most {MESH_MOST_RANKS} Macs." if size > MESH_MOST_RANKS else None
    if reason := too_many or _unready_pair(ranks, everyone):
        return over("jaccl-ring", reason, _fabric(ranks, neighbours, ring=True))
    fabric = _fabric(ranks, everyone, ring=False)
    return over("jaccl-mesh", "Each Mac has a ready cable to each other one.", fabric)


def _unready_mac(ranks: Sequence[Node]) -> str | None:
    """Why a Mac cannot use RDMA. The oldest ports come first, since no set-up can fix them."""
    by_age = sorted(ranks, key=lambda node: (node.thunderbolt and node.thunderbolt.generation) or 0)
    return next(filter(None, map(why_mac_unready, by_age)), None)


def _unready_pair(ranks: Sequence[Node], pairs: _Pairs) -> str | None:
    """The reason for the first of these pairs that has no RDMA-ready cable, if there is one."""
    for source, target in ((ranks[a], ranks[b]) for a, b in pairs):
        reasons = [why_cable_unready(cable) for cable in cables_between(source, target)]
        if all(reasons):
            missing = f"No Thunderbolt cable joins {source.name} and {target.name}."
            return reasons[0] if reasons else missing
    return None


def _fabric(ranks: Sequence[Node], pairs: _Pairs, *, ring: bool) -> JacclConfig:
    """Every pair must list as many cables as any other, and in the same order at both ends."""
    cables = {(a, b): ready_cables(ranks[a], ranks[b]) for a, b in pairs}
    count = min(RING_MOST_CABLES, *map(len, cables.values()))
    devices: list[list[tuple[str, ...]]] = [[() for _ in ranks] for _ in ranks]
    for (a, b), between in cables.items():
        devices[a][b] = tuple(str(cable.near.port.rdma_device) for cable in between[:count])
        devices[b][a] = tuple(str(cable.far.port.rdma_device) for cable in between[:count])
    return JacclConfig(ring=ring, devices=tuple(map(tuple, devices)))

"""Finds where the Thunderbolt Bridge must be turned off, and which ports then need an address."""

from collections.abc import Iterator, Sequence

from thunderloom.domain.cables import Cable, CableEnd, find_cables
from thunderloom.domain.node import Node
from thunderloom.domain.setup import BridgeOff, Finding, PortAddress, SetupChange, Topic
from thunderloom.planner.setup.addresses import wanted_addresses
from thunderloom.planner.setup.commands import make_remedy
from thunderloom.planner.setup.rdma import wants_rdma

_Reason = tuple[Topic, str]

_LOOP: _Reason = (
    "bridge-loop",
    "The Thunderbolt Bridge of {} is part of a loop of cables, which floods the network.",
)
_BLOCKS_RDMA: _Reason = "bridge", "The Thunderbolt Bridge of {} keeps these Macs from using RDMA."
_HALF_DONE: _Reason = "bridge", "{} has its Thunderbolt Bridge on, but a Mac cabled to it does not."
_NO_ADDRESS: _Reason = "address", "The Thunderbolt Bridge of {}, or of a neighbour, has no address."

_UNBRIDGE = "Turn the bridge off and give each cabled port an address, on each of these Macs."
_ONLY_LINK = (
    " Put {} on Wi-Fi or Ethernet first, or it will lose the other Macs before they are all set up."
)


def network_findings(nodes: Sequence[Node]) -> Iterator[Finding]:
    """Macs that are cabled together change together: one bridge off would cut off the others."""
    cables = find_cables(nodes)
    if not cables:
        return
    lacking: dict[str, list[tuple[CableEnd, PortAddress]]] = {node.id: [] for node in nodes}
    for cable, pair in zip(cables, wanted_addresses(cables, nodes), strict=True):
        for end, address in zip(cable.ends, pair or (), strict=False):
            if end.port.device and end.port.address != address:
                change = PortAddress(receptacle=end.port.receptacle, address=address)
                lacking[end.node.id].append((end, change))
    for component in _components(cables):
        reason = _why_unbridge(component)
        for key, end in {end.node.id: end for cable in component for end in cable.ends}.items():
            ports = sorted(lacking[key], key=lambda item: item[1].receptacle)
            changes: list[SetupChange] = [change for _, change in ports]
            if end.thunderbolt.bridge_on or end.thunderbolt.starts_bridge:
                changes.insert(0, BridgeOff())
            if reason and end.thunderbolt.bridge_on:
                yield _bridge_finding(end.node, reason, changes)
            elif reason and ports:
                cause = " ".join(_what_it_lacks(each) for each, _ in ports)
                fix = "Give each cable a network of its own, so that its traffic stays on it."
                yield _finding(end.node, "address", cause, fix, changes)


def _why_unbridge(component: Sequence[Cable]) -> _Reason | None:
    """Why the bridge must be off. None if it works, as for two Thunderbolt 4 Macs on one cable."""
    bridged = [c for c in component if all(end.thunderbolt.in_bridge(end.port) for end in c.ends)]
    if any(len(group) >= len(_macs(group)) for group in _components(bridged)):
        return _LOOP
    if any(map(wants_rdma, component)):
        return _BLOCKS_RDMA
    if len(bridged) < len(component):
        return _HALF_DONE
    if any(end.thunderbolt.bridge_address is None for cable in component for end in cable.ends):
        return _NO_ADDRESS
    return None


def _bridge_finding(node: Node, reason: _Reason, changes: Sequence[SetupChange]) -> Finding:
    topic, cause = reason
    has_other_link = any(item.kind in ("ethernet", "wifi") for item in node.interfaces)
    fix = _UNBRIDGE if has_other_link else _UNBRIDGE + _ONLY_LINK.format(node.name)
    return _finding(node, topic, cause.format(node.name), fix, changes)


def _finding(
    node: Node, topic: Topic, cause: str, fix: str, changes: Sequence[SetupChange]
) -> Finding:
    remedies = tuple(make_remedy(changes, node.thunderbolt, lasting=each) for each in (True, False))
    return Finding(node=node.name, topic=topic, cause=cause, fix=fix, remedies=remedies)


def _what_it_lacks(end: CableEnd) -> str:
    address = end.port.address
    if address is None:
        return f"{end} has no address."
    if address.is_link_local:
        return f"{end} has only an address that it gave itself."
    return f"{end} has {address}, which does not suit its cable."


def _components(cables: Sequence[Cable]) -> list[list[Cable]]:
    """The connected components of the cables."""
    components: list[list[Cable]] = []
    for cable in cables:
        touched = [component for component in components if _macs(component) & _macs([cable])]
        components = [
            component for component in components if not _macs(component) & _macs([cable])
        ]
        components.append([*(each for component in touched for each in component), cable])
    return components


def _macs(cables: Sequence[Cable]) -> set[str]:
    return {end.node.id for cable in cables for end in cable.ends}

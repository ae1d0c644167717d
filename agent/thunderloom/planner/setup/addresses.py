"""Assigns each cable a two-address subnet, which both of its Macs compute independently."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from ipaddress import IPv4Interface, IPv4Network

from thunderloom.domain.cables import Cable
from thunderloom.domain.node import Node
from thunderloom.domain.setup import CABLE_PREFIX, CABLE_RANGES, is_cable_address

_Place = tuple[str, str | None]  # a node's id and a device
_Pair = tuple[IPv4Interface, IPv4Interface]  # near and far

_BLOCK = 1 << (32 - CABLE_PREFIX)


def wanted_addresses(cables: Sequence[Cable], nodes: Sequence[Node]) -> list[_Pair | None]:
    """Each cable's two addresses, or None if every range collides with an existing network."""
    in_use = [(place, address.network) for node in nodes for place, address in _addresses(node)]
    given: list[IPv4Network] = []
    pairs = []
    for cable in cables:
        own = {(end.node.id, end.port.device) for end in cable.ends}
        taken = given + [network for place, network in in_use if place not in own]
        pair = _existing_pair(cable, taken) or _new_pair(cable, taken)
        given += [pair[0].network] if pair else []
        pairs.append(pair)
    return pairs


def _existing_pair(cable: Cable, taken: Sequence[IPv4Network]) -> _Pair | None:
    """Keep addresses that work. If only one end is set up, the other follows its subnet."""
    near, far = (end.port.address for end in cable.ends)
    if near and far and near != far and near.network == far.network and _is_free(near, taken):
        return near, far
    if near and is_cable_address(near) and _is_free(near, taken):
        return near, _partner(near)
    if far and is_cable_address(far) and _is_free(far, taken):
        return _partner(far), far
    return None


def _new_pair(cable: Cable, taken: Sequence[IPv4Network]) -> _Pair | None:
    """Pick a subnet from the cable's hash, so that adding or removing others does not move it."""
    digest = sha256(f"{cable.near.port.bus} {cable.far.port.bus}".encode()).digest()
    start = int.from_bytes(digest[:4]) * _BLOCK
    for block in CABLE_RANGES:
        if any(block.subnet_of(network) for network in taken):
            continue
        for step in range(0, block.num_addresses, _BLOCK):
            first = IPv4Interface((block[(start + step) % block.num_addresses + 1], CABLE_PREFIX))
            if _is_free(first, taken):
                return first, _partner(first)
    return None


def _is_free(address: IPv4Interface, taken: Sequence[IPv4Network]) -> bool:
    """Whether the subnet is unused. Unconfigured interfaces take 169.254/16, so that never is."""
    return not address.is_link_local and not any(map(address.network.overlaps, taken))


def _partner(address: IPv4Interface) -> IPv4Interface:
    other = next(host for host in address.network.hosts() if host != address.ip)
    return IPv4Interface((other, CABLE_PREFIX))


def _addresses(node: Node) -> Iterator[tuple[_Place, IPv4Interface]]:
    for interface in node.interfaces:
        yield (node.id, interface.name), IPv4Interface((interface.address, interface.prefix))
    for port in node.thunderbolt.ports if node.thunderbolt else ():
        if port.address:
            yield (node.id, port.device), port.address

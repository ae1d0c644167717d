"""Which links are private, so that tensors may cross them unencrypted."""

from collections.abc import Iterable
from ipaddress import IPv4Address

from thunderloom.domain.cables import CableEnd, cables_between
from thunderloom.domain.node import Link, Network, Node
from thunderloom.domain.thunderbolt import BRIDGE

LOOPBACK = "127.0.0.1"


def needs_encryption(link: Link, source: Node | None, target: Node | None) -> bool:
    """Two Macs that only seem alone on a network are not private."""
    if link.via:
        return True
    if IPv4Address(link.address).is_loopback:
        return False
    if link.misrouted or source is None or target is None:
        return True
    return not (_is_on_cable(link, source, target) or _is_trusted(link, source, target))


def trustable_networks(nodes: Iterable[Node]) -> list[Network]:
    """The networks that join two or more of these Macs."""
    found = [network for node in nodes for network in dict.fromkeys(_networks(node).values())]
    shared = (network for network in found if found.count(network) > 1)
    return [network for network in dict.fromkeys(shared) if not network.addresses.is_loopback]


def _is_on_cable(link: Link, source: Node, target: Node) -> bool:
    """Whether it runs between two Thunderbolt ports that each name the other."""
    return any(
        cable.is_mutual
        and link.interface in _interfaces(cable.near)
        and link.target_interface in _interfaces(cable.far)
        for cable in cables_between(source, target)
    )


def _interfaces(end: CableEnd) -> set[str]:
    names = end.port.device, BRIDGE if end.thunderbolt.in_bridge(end.port) else None
    return set(filter(None, names))


def _is_trusted(link: Link, source: Node, target: Node) -> bool:
    """Both Macs must trust it, so one that was away when the trust ended is still encrypted to."""
    trusted = source.settings.trusted_network
    ends = _networks(source).get(link.interface), _networks(target).get(link.target_interface)
    is_agreed = trusted is not None and trusted == target.settings.trusted_network
    return is_agreed and ends == (trusted, trusted)


def _networks(node: Node) -> dict[str | None, Network]:
    return {each.name: Network(addresses=each.network, kind=each.kind) for each in node.interfaces}

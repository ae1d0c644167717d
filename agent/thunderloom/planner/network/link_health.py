"""Warns of links that are slower than they should be, each with its cause and its fix."""

from collections.abc import Iterator
from itertools import combinations

from thunderloom.domain.node import LINK_TITLES, Interface, Link, Node
from thunderloom.domain.problem import Problem
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_rate
from thunderloom.planner.network.collapse import describe_fall, has_collapsed, link_title
from thunderloom.planner.network.topology import thunderbolt_cables

_WIRED = ("thunderbolt", "ethernet")
_GIGABIT = 1e9 / 8
_THUNDERBOLT_4 = 40 * _GIGABIT

# A probe lasts a quarter of a second and is noisy, so only a large shortfall is reported.
_DEGRADED = 1 / 2  # of an earlier measurement
_ASYMMETRIC = 1 / 3  # of the other direction
_SLOW_ETHERNET = 1 / 3  # of what its ports negotiated
_SLOW_THUNDERBOLT = 1 / 10  # one TCP stream is bound by the CPU long before it fills the cable

_Finding = tuple[str, str]  # a cause and its fix


def link_warnings(status: Status) -> Iterator[Problem]:
    """At most one warning for each pair of Macs: the likeliest root cause."""
    chosen = {(link.source, link.target): link for link in status.links}
    for one, other in combinations(status.nodes, 2):
        both = chosen.get((one.name, other.name)), chosen.get((other.name, one.name))
        if links := [link for link in both if link and link.kind != "loopback"]:
            links.sort(key=lambda link: link.capacity_bytes_per_s)
            source, target = (one, other) if links[0].source == one.name else (other, one)
            finding = (
                _idle_cable(status, links[0], source, target)
                or _bypassed_thunderbolt(status, links[0], source, target)
                or _below_rated_speed(links[0], source, target)
                or next(filter(None, map(_degraded, links)), None)
                or _asymmetric(links[0], links[-1])
                or _abandoned(status, links[0])
            )
            if finding:
                yield Problem(code="link", node=source.name, cause=finding[0], fix=finding[1])


def _idle_cable(status: Status, link: Link, source: Node, target: Node) -> _Finding | None:
    if link.kind != "wifi":
        return None
    start = f"{source.name} and {target.name} use Wi-Fi"
    ends = {link.source, link.target}
    if wired := [p for p in status.paths if {p.source, p.target} == ends and p.kind in _WIRED]:
        is_one_way = len({path.source for path in wired}) == 1
        fault = "works in one direction only" if is_one_way else "measures worse"
        fix = "Check both firewalls, plug it in again or try another, then measure again."
        return f"{start}, because their cable {fault}.", fix
    pairs = [
        (a, b) for a in _idle_interfaces(status, source) for b in _idle_interfaces(status, target)
    ]
    for near, far in pairs:
        if near.network == far.network and near.network.is_link_local:
            cause = f"{start}: nothing sent to {far.address} arrives on {far.name}, a wired port."
            fix = "If a cable joins them, give its ends addresses of their own, such as a /30."
            return cause, fix
        if near.network == far.network:
            cause = f"{start}, although {near.name} and {far.name} are on one wired network."
            return cause, "Check that cable, and that no VPN or firewall takes its traffic."
    if thunderbolt_cables([source, target]):
        cause = f"{start}, because their Thunderbolt cable has no usable addresses."
        return cause, "Give each end an address on one network, then measure again."
    return None


def _bypassed_thunderbolt(
    status: Status, link: Link, source: Node, target: Node
) -> _Finding | None:
    """macOS may route the bridge's self-assigned 169.254 address over the LAN."""
    if link.kind not in ("ethernet", "other") or not thunderbolt_cables([source, target]):
        return None
    start = f"{source.name} and {target.name} use {LINK_TITLES[link.kind]}, because"
    paths = (p for p in status.paths if {p.source, p.target} == {link.source, link.target})
    if len({path.source for path in paths if path.kind == "thunderbolt"}) == 2:
        fix = "Plug it in again or try another, then measure again."
        return f"{start} their Thunderbolt cable measures worse.", fix
    fix = (
        "In System Settings > Network > Thunderbolt Bridge, give each Mac an address by hand, "
        "on a network of their own. Then measure again."
    )
    return f"{start} macOS does not route their traffic over their Thunderbolt cable.", fix


def _idle_interfaces(status: Status, node: Node) -> list[Interface]:
    """The node's wired interfaces that carry no measured path to any Mac."""
    used = {path.interface for path in status.paths if path.source == node.name}
    used |= {path.target_interface for path in status.paths if path.target == node.name}
    wired = (item for item in node.interfaces if item.kind in _WIRED)
    return [item for item in wired if item.name not in used]


def _below_rated_speed(link: Link, source: Node, target: Node) -> _Finding | None:
    if link.via:
        return None
    start = f"{link_title(link)} carries {format_rate(link.capacity_bytes_per_s)}"
    rates = _negotiated(source, link.interface), _negotiated(target, link.target_interface)
    negotiated = min(filter(None, rates), default=None)
    if link.kind == "thunderbolt":
        if link.capacity_bytes_per_s < _SLOW_THUNDERBOLT * _THUNDERBOLT_4:
            cause = f"{start}, where Thunderbolt 4 is rated at {format_rate(_THUNDERBOLT_4)}."
            return cause, "Use a Thunderbolt cable, not a USB one, with no dock or display between."
    elif link.kind == "ethernet" and negotiated:
        if negotiated < _GIGABIT:
            cause = f"{start}, because a port negotiated only {format_rate(negotiated)}."
            return cause, "Try another cable, adapter or switch port."
        if link.capacity_bytes_per_s < _SLOW_ETHERNET * negotiated:
            cause = f"{start} of the {format_rate(negotiated)} that its ports negotiated."
            return cause, "Look for a slower switch, or other traffic, between them."
    return None


def _degraded(link: Link) -> _Finding | None:
    earlier = link.earlier_bytes_per_s
    if earlier is None or link.capacity_bytes_per_s >= _DEGRADED * earlier:
        return None
    fix = "Stop other transfers and measure again. If it stays slow, check the connection."
    return describe_fall(link, earlier), fix


def _abandoned(status: Status, best: Link) -> _Finding | None:
    """A path that was better than the best one, until it collapsed."""
    for path in status.paths:
        earlier = path.earlier_bytes_per_s or 0
        is_between = {path.source, path.target} == {best.source, best.target}
        if is_between and earlier > best.capacity_bytes_per_s and has_collapsed(path, earlier):
            rate = format_rate(best.capacity_bytes_per_s)
            cause = f"{describe_fall(path, earlier)} Their best path now carries {rate}."
            return cause, f"Check the connection at {path.interface}, then measure again."
    return None


def _asymmetric(slower: Link, faster: Link) -> _Finding | None:
    if slower.capacity_bytes_per_s >= _ASYMMETRIC * faster.capacity_bytes_per_s:
        return None
    there, back = (format_rate(link.capacity_bytes_per_s) for link in (slower, faster))
    cause = f"{link_title(slower)} carries {there}, against {back} the other way."
    return cause, f"Stop other transfers from {slower.source}, check the connection, and measure."


def _negotiated(node: Node, interface: str | None) -> float | None:
    rates = (item.negotiated_bytes_per_s for item in node.interfaces if item.name == interface)
    return next(rates, None)

"""Checks whether a Mac or a cable is ready for RDMA. Each reason is a sentence for the user."""

from thunderloom.domain.cables import Cable, CableEnd, cables_between
from thunderloom.domain.node import Link, Node
from thunderloom.domain.thunderbolt import THUNDERBOLT_4_GIGABITS_PER_S

FIRST_MACOS = (26, 2)


def why_mac_unready(node: Node) -> str | None:
    name, facts = node.name, node.thunderbolt
    if facts is None or not facts.ports:
        return f"{name} reports no Thunderbolt ports."
    if facts.generation is None:
        return f"No port of {name} runs at the speed of Thunderbolt 5."
    if facts.generation < 5:
        return f"{name} has Thunderbolt {facts.generation}."
    if node.settings.rdma == "off":
        return f"RDMA is turned off in Thunderloom's settings for {name}."
    if facts.macos is None or facts.macos < FIRST_MACOS:
        return f"RDMA needs macOS 26.2 or later on {name}."
    if facts.rdma_enabled is False:
        return f"RDMA has not been enabled on {name}."
    if not (node.hardware and node.hardware.jaccl):
        return f"The build of MLX on {name} has no RDMA."
    if facts.bridge_on:
        return f"{name} has its Thunderbolt Bridge on."
    return None


def why_cable_unready(cable: Cable) -> str | None:
    near, far = cable.ends
    reasons = [
        *(why_mac_unready(end.node) for end in cable.ends),
        _why_mixed(near, far),
        None if cable.is_mutual else f"{near} and {far} are not joined directly.",
        *map(_why_port_unready, cable.ends),
    ]
    return next(filter(None, reasons), None)


def ready_cables(source: Node, target: Node) -> list[Cable]:
    return [cable for cable in cables_between(source, target) if not why_cable_unready(cable)]


def carries_rdma(link: Link, source: Node, target: Node) -> bool:
    """Whether this path is a direct cable that is ready for RDMA."""
    if link.kind != "thunderbolt" or link.via:
        return False
    far_ends = (cable.far.port.address for cable in ready_cables(source, target))
    return any(address and str(address.ip) == link.address for address in far_ends)


def _why_mixed(near: CableEnd, far: CableEnd) -> str | None:
    """macOS 26.2 cannot be mixed with later releases, on which JACCL's framing differs."""
    if (near.thunderbolt.macos == FIRST_MACOS) == (far.thunderbolt.macos == FIRST_MACOS):
        return None
    old, new = (near, far) if near.thunderbolt.macos == FIRST_MACOS else (far, near)
    return f"{old.node.name} has macOS 26.2, whose RDMA differs from that on {new.node.name}."


def _why_port_unready(end: CableEnd) -> str | None:
    speed = end.port.gigabits_per_s
    if speed and speed <= THUNDERBOLT_4_GIGABITS_PER_S:
        return f"{end} runs at {speed} Gb/s, so its cable is not Thunderbolt 5."
    if end.port.address is None:
        return f"{end} has no address."
    if not (end.port.rdma_device and end.port.rdma_active):
        return f"RDMA is not active on {end}."
    return None

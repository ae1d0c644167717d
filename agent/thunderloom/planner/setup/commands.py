"""The shell commands that make each set-up change, and those that undo it."""

from collections.abc import Iterator, Sequence
from ipaddress import IPv4Interface

from thunderloom.domain.setup import (
    BRIDGE_MEMBERS_KEY,
    NETWORK_PREFERENCES,
    PLIST_BUDDY,
    Argv,
    BridgeOff,
    GpuCeiling,
    PortAddress,
    Remedy,
    SetupChange,
    SetupSnapshot,
    is_cable_address,
)
from thunderloom.domain.thunderbolt import BRIDGE, Port, Thunderbolt
from thunderloom.domain.units import MB, format_bytes

_IFCONFIG, _NETWORKSETUP = "/sbin/ifconfig", "/usr/sbin/networksetup"


def make_remedy(
    changes: Sequence[SetupChange], facts: Thunderbolt | None, *, lasting: bool
) -> Remedy:
    """A lasting remedy uses `networksetup`. `ifconfig` and `sysctl` last only until a restart."""
    facts = facts or Thunderbolt()
    members = list(facts.stored_members)
    commands = tuple(each for change in changes for each in _apply(change, facts, lasting, members))
    return Remedy(changes=tuple(changes), lasting=lasting, commands=commands)


def undo_commands(made: Remedy, before: SetupSnapshot, now: SetupSnapshot) -> tuple[Argv, ...]:
    """The commands that undo what is still in force, even of a remedy that failed half-way."""
    return tuple(
        command
        for change in reversed(made.changes)
        for command in _revert(change, before, now, made.lasting)
    )


def describe_change(change: SetupChange) -> str:
    match change:
        case BridgeOff():
            return "Thunderbolt Bridge off"
        case PortAddress():
            return f"Thunderbolt port {change.receptacle} at {change.address}"
        case GpuCeiling():
            return f"GPU memory ceiling at {format_bytes(change.megabytes * MB)}"


def _apply(
    change: SetupChange, facts: Thunderbolt, lasting: bool, members: list[str]
) -> Iterator[Argv]:
    """`members` is the bridge's stored array, as the earlier commands leave it."""
    match change:
        case GpuCeiling():
            yield _wired_limit(change.megabytes)
        case BridgeOff():
            if lasting and facts.bridge_service:
                yield _switch(facts.bridge_service.name, "off")
            if facts.bridge_on:
                yield _IFCONFIG, BRIDGE, "down"
        case PortAddress() if port := facts.port(change.receptacle):
            if lasting:
                yield from _leave_bridge(port, members)
                yield from _add_service(port, change)
            else:
                yield _assign(port, change.address)


def _leave_bridge(port: Port, members: list[str]) -> Iterator[Argv]:
    """macOS refuses a service on a stored member of a bridge, even of one that is off."""
    if port.bridged:
        yield _IFCONFIG, BRIDGE, "deletem", str(port.device)
    if port.device in members:
        yield _edit_preferences(f"Delete {BRIDGE_MEMBERS_KEY}:{members.index(port.device)}")
        members.remove(port.device)


def _rejoin_bridge(was: Port, port: Port, old: Thunderbolt, new: Thunderbolt) -> Iterator[Argv]:
    if was.bridged and not port.bridged:
        yield _IFCONFIG, BRIDGE, "addm", str(port.device)
    if port.device in old.stored_members and port.device not in new.stored_members:
        yield _edit_preferences(f"Add {BRIDGE_MEMBERS_KEY}: string {port.device}")


def _add_service(port: Port, change: PortAddress) -> Iterator[Argv]:
    """Add our network service. The port's others are disabled, not edited, so none is lost."""
    own = _own_service(port)
    if any(service.name == own for service in port.services):
        yield _switch(own, "on")
    else:
        yield _NETWORKSETUP, "-createnetworkservice", own, f"Thunderbolt {port.receptacle}"
    yield _set_manually(own, change.address)
    yield from (_switch(name, "off") for name in _enabled(port) if name != own)


def _revert(
    change: SetupChange, before: SetupSnapshot, now: SetupSnapshot, lasting: bool
) -> Iterator[Argv]:
    old, new = before.thunderbolt or Thunderbolt(), now.thunderbolt or Thunderbolt()
    match change:
        case GpuCeiling() if now.wired_limit_mb == change.megabytes:
            yield _wired_limit(before.wired_limit_mb or 0)
        case BridgeOff():
            if lasting and old.starts_bridge and new.bridge_service and not new.starts_bridge:
                yield _switch(new.bridge_service.name, "on")
            if old.bridge_on and new.bridge_on is False:
                yield _IFCONFIG, BRIDGE, "up"
        case PortAddress():
            was, port = old.port(change.receptacle), new.port(change.receptacle)
            if was and port and lasting:
                if is_cable_address(port.address) and port.address != change.address:
                    return  # a later change has replaced this one
                yield from _restore_services(was, port)
                yield from _rejoin_bridge(was, port, old, new)
            elif was and port and port.address == change.address:
                yield _assign(port, was.address) if was.address else _remove(port, change.address)


def _restore_services(was: Port, port: Port) -> Iterator[Argv]:
    """macOS refuses to remove a port's only service, so ours stays behind, inactive."""
    own = _own_service(port)
    if own in _enabled(port):
        if own in _enabled(was) and was.address:
            yield _set_manually(own, was.address)
        else:
            yield _switch(own, "off")
    inactive = (service.name for service in port.services if not service.enabled)
    yield from (_switch(name, "on") for name in inactive if name in _enabled(was) and name != own)


def _own_service(port: Port) -> str:
    return f"Thunderloom {port.receptacle}"


def _enabled(port: Port) -> list[str]:
    return [service.name for service in port.services if service.enabled]


def _edit_preferences(instruction: str) -> Argv:
    return PLIST_BUDDY, "-c", instruction, NETWORK_PREFERENCES


def _switch(service: str, state: str) -> Argv:
    return _NETWORKSETUP, "-setnetworkserviceenabled", service, state


def _set_manually(service: str, address: IPv4Interface) -> Argv:
    return _NETWORKSETUP, "-setmanual", service, str(address.ip), str(address.netmask)


def _assign(port: Port, address: IPv4Interface) -> Argv:
    return _IFCONFIG, str(port.device), "inet", str(address.ip), "netmask", str(address.netmask)


def _remove(port: Port, address: IPv4Interface) -> Argv:
    return _IFCONFIG, str(port.device), "inet", str(address.ip), "-alias"


def _wired_limit(megabytes: int) -> Argv:
    return "/usr/sbin/sysctl", f"iogpu.wired_limit_mb={megabytes}"

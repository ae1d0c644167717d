"""Parses the output of macOS's tools. Unreadable output gives an empty result, never an error."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface
from typing import Any

from thunderloom.domain.node import FirewallState
from thunderloom.domain.thunderbolt import MacOSVersion, NetworkService

_SERVICE = re.compile(r"^\((\d+|\*)\) (.+)\n\(Hardware Port: .*, Device: (\S+)\)$", re.MULTILINE)
_INET = re.compile(r"^\s+inet (\S+) (?:--> \S+ )?netmask 0x([0-9a-f]{8})", re.MULTILINE)


@dataclass(frozen=True)
class Bus:
    receptacle: int
    uuid: str | None
    far_uuid: str | None
    gigabits_per_s: int | None  # of the link, or the most that the port can do while it is empty
    is_linked: bool


@dataclass(frozen=True)
class Adapter:
    is_up: bool
    has_carrier: bool
    addresses: tuple[IPv4Interface, ...]
    members: frozenset[str]  # of a bridge

    @property
    def address(self) -> IPv4Interface | None:
        """The main address. A configured one is preferred to a self-assigned one."""
        return min(self.addresses, key=lambda item: item.is_link_local, default=None)


def parse_buses(profile: str) -> list[Bus]:
    """`system_profiler SPThunderboltDataType -json`"""
    try:
        entries = json.loads(profile)["SPThunderboltDataType"]
        return [bus for entry in entries if (bus := _bus(entry))]
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def parse_hardware_ports(listing: str) -> dict[str, str]:
    """`networksetup -listallhardwareports`: each port's name, by its device."""
    ports = re.findall(r"Hardware Port: (.*)\nDevice: (\S+)", listing)
    return {device: name for name, device in ports}


def parse_services(listing: str) -> dict[str, tuple[NetworkService, ...]]:
    """`networksetup -listnetworkserviceorder`, by device. Names can be translated or changed."""
    services: dict[str, tuple[NetworkService, ...]] = {}
    for order, name, device in _SERVICE.findall(listing):
        service = NetworkService(name=name[:256], enabled=order != "*")
        services[device] = (*services.get(device, ()), service)
    return services


def parse_adapters(listing: str) -> dict[str, Adapter]:
    """`ifconfig -a`, by device."""
    blocks = re.findall(r"^(\w+): flags=\w+<(.*?)>.*((?:\n[ \t].*)*)", listing, re.MULTILINE)
    return {
        device: Adapter(
            is_up="UP" in flags.split(","),
            has_carrier="status: active" in details,
            addresses=tuple(_addresses(details)),
            members=frozenset(re.findall(r"member: (\w+)", details)),
        )
        for device, flags, details in blocks
    }


def parse_rdma_devices(listing: str) -> dict[str, bool]:
    """`ibv_devinfo`: whether each device's port is active."""
    _, *parts = re.split(r"hca_id:\s*(\S+)", listing)
    return {
        device: bool(re.search(r"\bstate:\s*PORT_ACTIVE \(4\)", details))
        for device, details in zip(parts[::2], parts[1::2], strict=True)
    }


def parse_rdma_switch(status: str) -> bool | None:
    """`rdma_ctl status`"""
    match = re.search(r"\b(en|dis)abled\b", status.lower())
    return match[1] == "en" if match else None


def parse_release(version: str) -> MacOSVersion | None:
    """`sysctl -n kern.osproductversion`"""
    match = re.match(r"(\d+)(?:\.(\d+))?", version)
    return (int(match[1]), int(match[2] or 0)) if match else None


def parse_stored_members(listing: str) -> tuple[str, ...]:
    """`PlistBuddy -c "Print KEY"` for an array of devices, in its order."""
    return tuple(re.findall(r"^\s+(\w+)$", listing, re.MULTILINE))


def parse_used_bytes(statistics: str) -> int | None:
    """`vm_stat`: Activity Monitor's Memory Used, without file caches and purgeable pages."""
    page = re.search(r"page size of (\d+) bytes", statistics)
    pages = {key: int(count) for key, count in re.findall(r"^(.+): +(\d+)\.$", statistics, re.M)}
    try:
        apps = pages["Anonymous pages"] - pages["Pages purgeable"]
        used = apps + pages["Pages wired down"] + pages["Pages occupied by compressor"]
    except KeyError:
        return None
    return used * int(page[1]) if page else None


def parse_on_battery(sources: str) -> bool | None:
    """`pmset -g batt`. None without an internal battery: a UPS is listed there too."""
    return "'Battery Power'" in sources if "-InternalBattery" in sources else None


def parse_firewall_level(state: str) -> int | None:
    """`socketfilterfw --getglobalstate`: 0 is off, 1 is on, and 2 blocks everything."""
    match = re.search(r"\(State = (\d)\)", state)
    return int(match[1]) if match else None


def parse_firewall_rule(verdict: str) -> FirewallState | None:
    """`socketfilterfw --getappblocked PATH`. The verdict is last, after the path."""
    rules: dict[str, FirewallState] = {
        "is permitted": "allows",
        "is blocked": "blocks",
        "is not part of the firewall": "asks",
    }
    return next((rules[end] for end in rules if verdict.rstrip(". \n").endswith(end)), None)


def _bus(entry: dict[str, Any]) -> Bus | None:
    socket = entry.get("receptacle_1_tag", {})
    if not str(socket.get("receptacle_id_key")).isdecimal():
        return None
    speed = re.search(r"(\d+) Gb/s", socket.get("current_speed_key", ""))
    return Bus(
        receptacle=int(socket["receptacle_id_key"]),
        uuid=entry.get("domain_uuid_key"),
        far_uuid=next(_macs_behind(entry), None),
        gigabits_per_s=int(speed[1]) if speed else None,
        is_linked=socket.get("receptacle_status_key") == "receptacle_connected",
    )


def _macs_behind(entry: dict[str, Any]) -> Iterator[str]:
    """The UUIDs of computers on this bus, through any hubs. Only a computer has a domain."""
    for item in entry.get("_items", ()):
        if "domain_uuid_key" in item:
            yield item["domain_uuid_key"]
        else:
            yield from _macs_behind(item)


def _addresses(details: str) -> Iterator[IPv4Interface]:
    for address, mask in _INET.findall(details):
        try:
            yield IPv4Interface(f"{address}/{IPv4Address(int(mask, 16))}")
        except ValueError:
            continue

"""What the set-up assistant finds, and the only changes that it can make to a Mac."""

import shlex
from collections.abc import Iterable
from ipaddress import IPv4Interface, IPv4Network
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import Problem
from thunderloom.domain.thunderbolt import BRIDGE, Thunderbolt

# Private ranges that home routers rarely use. The second is used if the first is taken.
CABLE_RANGES = (IPv4Network("10.213.0.0/16"), IPv4Network("172.29.0.0/16"))
CABLE_PREFIX = 30

SOCKETFILTERFW = "/usr/libexec/ApplicationFirewall/socketfilterfw"
PLIST_BUDDY = "/usr/libexec/PlistBuddy"
NETWORK_PREFERENCES = "/Library/Preferences/SystemConfiguration/preferences.plist"
BRIDGE_MEMBERS_KEY = f":VirtualNetworkInterfaces:Bridge:{BRIDGE}:Interfaces"

Argv = tuple[str, ...]
Topic = Literal[
    "local-network",
    "firewall",
    "firewall-prompt",
    "bridge-loop",
    "bridge",
    "address",
    "rdma",
    "gpu-ceiling",
]


def is_cable_address(address: IPv4Interface | None) -> bool:
    return (
        address is not None
        and address.network.prefixlen == CABLE_PREFIX
        and address.ip in address.network.hosts()
        and any(address.ip in block for block in CABLE_RANGES)
    )


def _require_cable_address(address: IPv4Interface) -> IPv4Interface:
    if not is_cable_address(address):
        raise ValueError(f"{address} is not an address for a cable")
    return address


class BridgeOff(Frozen):
    type: Literal["bridge-off"] = "bridge-off"


class PortAddress(Frozen):
    type: Literal["port-address"] = "port-address"
    receptacle: Annotated[int, Field(ge=0, le=99)]
    address: Annotated[IPv4Interface, AfterValidator(_require_cable_address)]


class GpuCeiling(Frozen):
    type: Literal["gpu-ceiling"] = "gpu-ceiling"
    megabytes: Annotated[int, Field(gt=0)]


SetupChange = Annotated[BridgeOff | PortAddress | GpuCeiling, Field(discriminator="type")]


class Remedy(Frozen):
    """A set of changes to one Mac, made under one administrator prompt."""

    changes: Annotated[tuple[SetupChange, ...], Field(min_length=1, max_length=32)]
    lasting: bool  # whether it survives a restart
    commands: tuple[Argv, ...]  # for display only: the Mac that runs them builds its own


class Finding(Frozen):
    node: str
    topic: Topic
    cause: str
    fix: str
    remedies: tuple[Remedy, ...] = ()  # the better one first
    steps: tuple[str, ...] = ()  # manual steps, for what no command can do

    @property
    def is_urgent(self) -> bool:
        """Whether it breaks the network, as opposed to leaving speed or memory unused."""
        return self.topic in ("local-network", "firewall", "bridge-loop")

    def as_warning(self) -> Problem:
        fix = "The Set-up Assistant, or `thunderloom doctor`, shows how to fix it."
        return Problem(code="unreachable", node=self.node, cause=self.cause, fix=fix)


class SetupSnapshot(Frozen):
    """The current state of everything that the set-up assistant can change."""

    thunderbolt: Thunderbolt | None = None
    wired_limit_mb: int | None = None  # 0: macOS's default


class Undo(Frozen):
    """A remedy that was applied on this Mac, and the commands that revert it."""

    id: str
    title: str
    commands: tuple[Argv, ...]


def format_sudo_commands(commands: Iterable[Argv]) -> str:
    """The commands as one would type them in Terminal."""
    return "\n".join(f"sudo {shlex.join(command)}" for command in commands)


def describe_lifetime(remedy: Remedy) -> str:
    return "This survives a restart." if remedy.lasting else "This lasts only until a restart."

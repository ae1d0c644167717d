"""A Mac's Thunderbolt ports, and what RDMA needs of them. None always means unknown."""

from ipaddress import IPv4Interface
from typing import Annotated

from pydantic import Field

from thunderloom.domain.base import Frozen

BRIDGE = "bridge0"
THUNDERBOLT_4_GIGABITS_PER_S = 40

MacOSVersion = tuple[int, int]  # of macOS: major and minor
PortDevice = Annotated[str, Field(pattern=r"^en[0-9]{1,3}$")]
RdmaDevice = Annotated[str, Field(pattern=r"^rdma_en[0-9]{1,3}$")]


class NetworkService(Frozen):
    """An entry under Network in System Settings."""

    name: Annotated[str, Field(max_length=256)]
    enabled: bool


class Port(Frozen):
    receptacle: int  # N of the hardware port "Thunderbolt N"
    device: PortDevice | None = None
    address: IPv4Interface | None = None
    bus: str | None = None  # a UUID
    far_bus: str | None = None  # of the Mac at the cable's other end; drives and displays have none
    gigabits_per_s: int | None = None  # only while something is plugged in
    bridged: bool = False  # a member of the Thunderbolt Bridge, whether or not that is on
    services: tuple[NetworkService, ...] = ()
    rdma_device: RdmaDevice | None = None
    rdma_active: bool = False  # PORT_ACTIVE


class Thunderbolt(Frozen):
    generation: int | None = None  # 5, or 4 for any ports that stop at 40 Gb/s
    ports: tuple[Port, ...] = ()
    bridge_on: bool | None = None
    bridge_address: IPv4Interface | None = None
    bridge_service: NetworkService | None = None
    stored_members: tuple[PortDevice, ...] = ()  # the bridge's, in the order of the preferences
    rdma_enabled: bool | None = None  # from `rdma_ctl`, which may say so on Thunderbolt 4 too
    macos: MacOSVersion | None = None

    @property
    def starts_bridge(self) -> bool:
        """Whether a restart would bring the bridge up."""
        return self.bridge_service is not None and self.bridge_service.enabled

    def port(self, receptacle: int) -> Port | None:
        return next((port for port in self.ports if port.receptacle == receptacle), None)

    def in_bridge(self, port: Port) -> bool:
        """Whether the bridge carries this port's traffic, using the bridge's address."""
        return port.bridged and bool(self.bridge_on)

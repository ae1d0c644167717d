"""Probes this Mac's Thunderbolt ports and what is connected to them. Blocks."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import ValidationError

from thunderloom.domain.setup import BRIDGE_MEMBERS_KEY, NETWORK_PREFERENCES, PLIST_BUDDY
from thunderloom.domain.thunderbolt import BRIDGE, THUNDERBOLT_4_GIGABITS_PER_S, Port, Thunderbolt
from thunderloom.node.macos import listings
from thunderloom.node.macos.listings import Adapter, Bus

_PROBES_AFTER_A_CHANGE = 3  # the far Mac and the RDMA device can appear later than the carrier


class ThunderboltProbe:
    """`system_profiler` takes seconds, so only `ifconfig` runs until that shows a change."""

    def __init__(self, run: Callable[..., str]) -> None:
        self._run = run
        self._adapters: dict[str, Adapter] | None = None
        self._probes_due = 0
        self._facts: Thunderbolt | None = None

    def read(self, *, afresh: bool = False) -> Thunderbolt | None:
        listed = listings.parse_adapters(self._run("/sbin/ifconfig", "-a"))
        adapters = {name: item for name, item in listed.items() if name.startswith(("en", BRIDGE))}
        if adapters != self._adapters:
            self._adapters, self._probes_due = adapters, _PROBES_AFTER_A_CHANGE
        if afresh or self._probes_due:
            self._probes_due = max(0, self._probes_due - 1)
            try:
                self._facts = self._probe(adapters) if adapters else None
            except ValidationError:
                self._facts = None
        return self._facts

    def _probe(self, adapters: Mapping[str, Adapter]) -> Thunderbolt | None:
        run, networksetup = self._run, "/usr/sbin/networksetup"
        profile = run("/usr/sbin/system_profiler", "SPThunderboltDataType", "-json")
        buses = sorted(listings.parse_buses(profile), key=lambda bus: bus.receptacle)
        if not buses:
            return None
        names = listings.parse_hardware_ports(run(networksetup, "-listallhardwareports"))
        devices = {name: device for device, name in names.items()}
        services = listings.parse_services(run(networksetup, "-listnetworkserviceorder"))
        rdma = listings.parse_rdma_devices(run("/usr/bin/ibv_devinfo"))
        members = run(PLIST_BUDDY, "-c", f"Print {BRIDGE_MEMBERS_KEY}", NETWORK_PREFERENCES)
        bridge = adapters.get(BRIDGE)
        bridge_service = max(services.get(BRIDGE, ()), key=lambda item: item.enabled, default=None)

        def port(bus: Bus) -> Port:
            device = devices.get(f"Thunderbolt {bus.receptacle}", "")
            rdma_device = f"rdma_{device}"
            return Port(
                receptacle=bus.receptacle,
                device=device or None,
                address=adapters[device].address if device in adapters else None,
                bus=bus.uuid,
                far_bus=bus.far_uuid,
                gigabits_per_s=bus.gigabits_per_s if bus.is_linked else None,
                bridged=bridge is not None and device in bridge.members,
                services=services.get(device, ()),
                rdma_device=rdma_device if rdma_device in rdma else None,
                rdma_active=rdma.get(rdma_device, False),
            )

        is_inactive = bridge_service is not None and not bridge_service.enabled
        return Thunderbolt(
            generation=_generation(buses),
            ports=tuple(map(port, buses)),
            bridge_on=bool(bridge and bridge.is_up and bridge.members and not is_inactive),
            bridge_address=bridge.address if bridge else None,
            bridge_service=bridge_service,
            stored_members=listings.parse_stored_members(members),
            rdma_enabled=listings.parse_rdma_switch(run("/usr/bin/rdma_ctl", "status")),
            macos=listings.parse_release(run("/usr/sbin/sysctl", "-n", "kern.osproductversion")),
        )


def _generation(buses: Sequence[Bus]) -> int | None:
    """The generation. A used port shows its slower end's speed, so only an empty one proves 4."""
    if any((bus.gigabits_per_s or 0) > THUNDERBOLT_4_GIGABITS_PER_S for bus in buses):
        return 5
    return 4 if any(bus.gigabits_per_s and not bus.is_linked for bus in buses) else None

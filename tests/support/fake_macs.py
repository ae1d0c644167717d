"""Fake Macs that answer as macOS's tools do, and run the set-up assistant's commands.

The fields of the Thunderbolt profile follow real `system_profiler SPThunderboltDataType -json`
output published in jasonpaulso/omlx-plus. No value was recorded on a Mac.
"""

import json
from dataclasses import dataclass, field
from hashlib import md5
from ipaddress import IPv4Interface
from uuid import UUID

from thunderloom.domain.node import DeviceChoice, Hardware, Interface, Node
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import GB, MB
from thunderloom.node.system import MacOS

# Neither in the receptacles' order nor the buses', so that nothing can be mapped by position.
DEVICES = {1: "en4", 2: "en2", 3: "en12", 4: "en3", 5: "en6", 6: "en5", 7: "en8", 8: "en7"}
BRIDGE_SERVICE = "Pont Thunderbolt"
DRIVE = {"_name": "External Drive", "mode_key": "usb_four_v2", "route_string_key": "1"}
REFUSED = ThunderloomError.of("input", "macOS refused.", "Try again.")
MEMBERS_KEY = ":VirtualNetworkInterfaces:Bridge:bridge0:Interfaces"
PREFERENCES = "/Library/Preferences/SystemConfiguration/preferences.plist"


@dataclass
class Service:
    device: str
    enabled: bool = True
    address: str | None = None


@dataclass(eq=False)
class FakeMac(MacOS):
    name: str
    generation: int = 5
    macos: str = "26.3"
    rdma: bool = True
    jaccl: bool = True
    denied: bool = False
    ceiling_mb: int = 56 * 1024
    lan: str | None = None
    bridge_up: bool = True
    plugged: dict = field(default_factory=dict)  # by receptacle: what is there, and its Gb/s
    temporary_addresses: dict = field(default_factory=dict)  # by device, as `ifconfig` sets them
    firewall_level: int = 0
    firewall_rule: str | None = None  # "permitted" or "blocked"
    refuses: str | None = None  # a word in a command, or "prompt"

    def __post_init__(self):
        super().__init__(self.tool)
        self.services = {BRIDGE_SERVICE: Service("bridge0", address="169.254.7.7/16")}
        self.tools_run, self.prompts = [], []
        self.stored_members = sorted(DEVICES.values())  # in the preferences
        self.members = set(self.stored_members)  # in the kernel
        self._applied_members = set(self.stored_members)

    def bus(self, receptacle):
        return str(UUID(bytes=md5(f"{self.name}{receptacle}".encode()).digest())).upper()

    def hardware(self):
        return Hardware(
            memory_bytes=64 * GB,
            gpu_ceiling_bytes=self.ceiling_mb * MB or 48 * GB,
            jaccl=self.jaccl,
            os=self.release(),
            device=DeviceChoice(device="metal"),
        )

    def node(self, **changes):
        facts = self.thunderbolt(afresh=True)
        own = [(port.device, port.address, "thunderbolt") for port in facts.ports if port.address]
        own += [("en0", IPv4Interface(self.lan), "wifi")] if self.lan else []
        interfaces = [
            Interface(name=name, address=str(item.ip), prefix=item.network.prefixlen, kind=kind)
            for name, item, kind in own
        ]
        known = {"hardware": self.hardware(), "thunderbolt": facts, "interfaces": interfaces}
        known["local_network_denied"] = self.denied
        known["firewall"] = self.firewall()
        return Node(id=self.name, name=self.name, online=True, **known | changes)

    def restart(self):
        self.bridge_up, self.temporary_addresses, self.ceiling_mb = True, {}, 0
        self.members = set(self.stored_members)

    def denies_local_network(self, addresses):
        return self.denied

    async def run_as_administrator(self, commands):
        self.prompts.append(commands)
        if self.refuses == "prompt":
            raise ThunderloomError.of("denied", "The prompt was cancelled.", "Nothing was changed.")
        self.obey(commands)

    def obey(self, commands):
        for tool, *arguments in commands:
            if self.refuses in arguments:
                raise REFUSED
            match tool.rpartition("/")[2], *arguments:
                case "networksetup", "-setnetworkserviceenabled", name, state:
                    self.services[name].enabled = state == "on"
                case "networksetup", "-createnetworkservice", name, port:
                    device = DEVICES[int(port.removeprefix("Thunderbolt "))]
                    # As SCNetworkServiceCreate does, whether or not the bridge is on.
                    if name in self.services or device in self.stored_members:
                        raise REFUSED
                    self.services[name] = Service(device)
                case "PlistBuddy", "-c", instruction, path if path == PREFERENCES:
                    self._edit_members(*instruction.split())
                case "ifconfig", "bridge0", "addm" | "deletem" as verb, device:
                    if (device in self.members) == (verb == "addm"):
                        raise REFUSED
                    self.members ^= {device}
                case "networksetup", "-setmanual", name, address, mask:
                    self.services[name].address = f"{address}/{mask}"
                case "ifconfig", "bridge0", state:
                    self.bridge_up = state == "up"
                case "ifconfig", device, "inet", address, "netmask", mask:
                    self.temporary_addresses[device] = f"{address}/{mask}"
                case "ifconfig", device, "inet", _, "-alias":
                    del self.temporary_addresses[device]
                case "sysctl", setting:
                    self.ceiling_mb = int(setting.removeprefix("iogpu.wired_limit_mb="))
                case unknown:
                    raise AssertionError(unknown)
            if tool.endswith("networksetup") and self._applied_members != {*self.stored_members}:
                self._applied_members, self.members = {*self.stored_members}, {*self.stored_members}

    def _edit_members(self, verb, key, *value):
        array, _, index = key.rpartition(":")
        assert array == MEMBERS_KEY
        if verb == "Add":
            self.stored_members.append(value[1])
        elif int(index) < len(self.stored_members):
            del self.stored_members[int(index)]
        else:
            raise REFUSED

    def tool(self, *command):
        self.tools_run.append(command[0].rpartition("/")[2])
        answers = {
            "-json": self._profile,
            "-listallhardwareports": self._hardware_ports,
            "-listnetworkserviceorder": self._service_order,
            "-a": self._ifconfig,
            "/usr/bin/ibv_devinfo": self._devinfo,
            "status": lambda: "enabled\n" if self.rdma else "disabled\n",
            "kern.osproductversion": lambda: f"{self.macos}\n",
            "iogpu.wired_limit_mb": lambda: f"{self.ceiling_mb}\n",
            "ComputerName": lambda: f"{self.name}\n",
        }
        answers[PREFERENCES] = self._stored_members
        answers["--getglobalstate"] = lambda: (
            f"Firewall is enabled. (State = {self.firewall_level})\n"
        )
        if "--getappblocked" in command:
            rule = self.firewall_rule or "not part of the firewall"
            return f"Incoming connection to {command[-1]} is {rule}.\n"
        return answers.get(command[-1], str)()

    def _stored_members(self):
        return "Array {\n" + "".join(f"    {device}\n" for device in self.stored_members) + "}\n"

    def _profile(self):
        return json.dumps({"SPThunderboltDataType": [self._bus(n) for n in reversed(DEVICES)]})

    def _bus(self, receptacle):
        item, speed = self.plugged.get(receptacle, (None, None))
        most = "Up to 120 Gb/s" if self.generation == 5 else "Up to 40 Gb/s"
        state = "receptacle_connected" if item else "receptacle_no_devices_connected"
        return {
            **({"_items": [item]} if item else {}),
            "_name": f"thunderboltusb4_bus_{receptacle - 1}",
            "device_name_key": "Mac Studio",
            "domain_uuid_key": self.bus(receptacle),
            "receptacle_1_tag": {
                "current_speed_key": f"{speed} Gb/s" if item else most,
                "link_status_key": "0x2" if item else "0x100",
                "receptacle_id_key": str(receptacle),
                "receptacle_status_key": state,
            },
            "route_string_key": "0",
            "vendor_name_key": "Apple Inc.",
        }

    def _hardware_ports(self):
        ports = {"Wi-Fi": "en0", "Thunderbolt Bridge": "bridge0"}
        ports |= {f"Thunderbolt {n}": device for n, device in DEVICES.items()}
        return "".join(
            f"\nHardware Port: {name}\nDevice: {device}\nEthernet Address: 02:00:00:00:00:01\n"
            for name, device in ports.items()
        )

    def _service_order(self):
        return "An asterisk (*) denotes that a network service is disabled.\n" + "".join(
            f"({order if item.enabled else '*'}) {name}\n"
            f"(Hardware Port: Thunderbolt, Device: {item.device})\n\n"
            for order, (name, item) in enumerate(self.services.items(), 1)
        )

    def _ifconfig(self):
        members = "".join(f"\tmember: {d} flags=3<LEARNING,DISCOVER>\n" for d in self.members)
        ports = (self._adapter(device, True, n in self.plugged) for n, device in DEVICES.items())
        return "".join(ports) + self._adapter("bridge0", self.bridge_up, True) + members

    def _adapter(self, device, is_up, is_active):
        text = f"{device}: flags=8863<{'UP,' * is_up}BROADCAST,SMART,SIMPLEX,MULTICAST> mtu 1500\n"
        services = (item for item in self.services.values() if item.device == device)
        chosen = next((item.address or "169.254.9.9/16" for item in services if item.enabled), None)
        if is_active and (chosen := self.temporary_addresses.get(device, chosen)):
            address = IPv4Interface(chosen)
            text += f"\tinet {address.ip} netmask 0x{int(address.netmask):08x} broadcast 0.0.0.0\n"
        return f"{text}\tstatus: {'active' if is_active else 'inactive'}\n"

    def _devinfo(self):
        return "".join(
            f"hca_id:\trdma_{device}\n\ttransport:\t\t\tThunderbolt (100)\n\t\tport:\t1\n"
            f"\t\t\tstate:\t\t\t{'PORT_ACTIVE (4)' if n in self.plugged else 'PORT_DOWN (1)'}\n\n"
            for n, device in (DEVICES.items() if self.rdma else ())
        )


def cable(one, other, gigabits_per_s=None):
    """Joins the first free port of one Mac to the last free port of the other."""
    near, far = min(DEVICES.keys() - one.plugged), max(DEVICES.keys() - other.plugged)
    speed = gigabits_per_s or (80 if one.generation == other.generation == 5 else 40)
    one.plugged[near] = {"_name": other.name, "domain_uuid_key": other.bus(far)}, speed
    other.plugged[far] = {"_name": one.name, "domain_uuid_key": one.bus(near)}, speed
    return near, far

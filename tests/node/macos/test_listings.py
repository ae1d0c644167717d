"""The parsers, on made-up output in the formats of Apple's tools."""

import json
from ipaddress import IPv4Interface

import pytest

from tests.support.fake_macs import DEVICES, DRIVE, FakeMac, cable
from thunderloom.domain.thunderbolt import NetworkService
from thunderloom.node.macos import listings
from thunderloom.node.macos.local_network import is_denied
from thunderloom.node.system import MacOS

IFCONFIG = """\
lo0: flags=8049<UP,LOOPBACK,RUNNING,MULTICAST> mtu 16384
	inet 127.0.0.1 netmask 0xff000000
en2: flags=8963<UP,BROADCAST,SMART,RUNNING,PROMISC,SIMPLEX,MULTICAST> mtu 1500
	options=460<TSO4,TSO6,CHANNEL_IO>
	ether 02:00:00:00:00:01
	inet6 fe80::1%en2 prefixlen 64 secured scopeid 0xa
	inet 169.254.3.4 netmask 0xffff0000 broadcast 169.254.255.255
	inet 10.213.0.5 netmask 0xfffffffc broadcast 10.213.0.7
	media: autoselect <full-duplex>
	status: active
bridge0: flags=8822<BROADCAST,SMART,SIMPLEX,MULTICAST> mtu 1500
	Configuration:
		id 0:0:0:0:0:0 priority 0 hellotime 0 fwddelay 0
		ipfilter disabled flags 0x0
	member: en2 flags=3<LEARNING,DISCOVER>
		ifmaxaddr 0 port 10 priority 0 path cost 0
	member: en3 flags=3<LEARNING,DISCOVER>
		ifmaxaddr 0 port 11 priority 0 path cost 0
	media: <unknown type>
	status: inactive
utun0: flags=8051<UP,POINTOPOINT,RUNNING,MULTICAST> mtu 1380
	inet 100.64.0.1 --> 100.64.0.1 netmask 0xffffffff
stf0: flags=0<> mtu 1280
"""
SERVICES = """\
An asterisk (*) denotes that a network service is disabled.
(1) Wi-Fi
(Hardware Port: Wi-Fi, Device: en0)

(*) Thunderbolt-Brücke (alt)
(Hardware Port: Thunderbolt Bridge, Device: bridge0)

(2) A VPN
(Hardware Port: com.example.vpn, Device: )
"""
DEVINFO = """\
hca_id:	rdma_en2
	transport:			Thunderbolt (100)
	phys_port_cnt:			1
		port:	1
			state:			PORT_DOWN (1)
			link_layer:		Thunderbolt

hca_id:	rdma_en3
	transport:			Thunderbolt (100)
	phys_port_cnt:			1
		port:	1
			state:			PORT_ACTIVE (4)
			link_layer:		Thunderbolt
"""


def test_ifconfig_gives_each_adapters_state_address_and_members():
    port, bridge = (listings.parse_adapters(IFCONFIG)[name] for name in ("en2", "bridge0"))
    assert (port.is_up, port.has_carrier) == (True, True)
    assert port.address == IPv4Interface("10.213.0.5/30")
    assert (bridge.is_up, bridge.has_carrier, bridge.address) == (False, False, None)
    assert bridge.members == {"en2", "en3"}


def test_a_service_is_found_by_its_device_whatever_it_is_called():
    assert listings.parse_services(SERVICES) == {
        "en0": (NetworkService(name="Wi-Fi", enabled=True),),
        "bridge0": (NetworkService(name="Thunderbolt-Brücke (alt)", enabled=False),),
    }


def test_a_port_is_active_only_under_its_own_device():
    assert listings.parse_rdma_devices(DEVINFO) == {"rdma_en2": False, "rdma_en3": True}


def test_ports_are_matched_by_receptacle_and_only_a_mac_is_a_far_end():
    studio, laptop = FakeMac("Studio"), FakeMac("Laptop")
    near, far = cable(studio, laptop)
    studio.plugged[3] = DRIVE, 80
    facts = studio.thunderbolt()
    assert (facts.generation, facts.macos, facts.rdma_enabled) == (5, (26, 3), True)
    assert {port.receptacle: port.device for port in facts.ports} == DEVICES
    assert [port.far_bus for port in facts.ports if port.far_bus] == [laptop.bus(far)]
    port = facts.port(near)
    assert (port.gigabits_per_s, port.rdma_device, port.rdma_active) == (80, "rdma_en4", True)
    assert facts.in_bridge(port)
    assert facts.port(2).gigabits_per_s is None


def test_a_bus_may_lack_its_uuid_or_its_receptacle():
    profile = json.loads(FakeMac("A").tool("-json"))
    first, second, *_ = profile["SPThunderboltDataType"]
    del first["domain_uuid_key"], second["receptacle_1_tag"]
    buses = listings.parse_buses(json.dumps(profile))
    assert (len(buses), buses[0].uuid) == (len(DEVICES) - 1, None)


def test_slow_devices_on_every_port_leave_the_generation_unknown():
    assert FakeMac("A", generation=4).thunderbolt().generation == 4
    assert (
        FakeMac("A", plugged=dict.fromkeys(DEVICES, (DRIVE, 40))).thunderbolt().generation is None
    )


@pytest.mark.parametrize("garbage", ["", "no such tool", "[]", '{"SPThunderboltDataType": [3]}'])
@pytest.mark.parametrize("broken", ["-json", "-a", "status", "-listallhardwareports"])
def test_a_failed_probe_gives_unknown(broken, garbage):
    mac = FakeMac("A")
    facts = MacOS(lambda *c: garbage if c[-1] == broken else mac.tool(*c)).thunderbolt()
    if broken in ("-json", "-a"):
        assert facts is None
    else:
        assert (facts.rdma_enabled if broken == "status" else facts.ports[0].device) is None


def test_slow_probes_are_skipped_until_an_interface_changes():
    mac = FakeMac("A")
    for _ in range(5):
        mac.thunderbolt()
    mac.tools_run.clear()
    mac.thunderbolt()
    assert mac.tools_run == ["ifconfig"]
    near, _ = cable(mac, FakeMac("B"))
    assert mac.thunderbolt().port(near).far_bus


@pytest.mark.parametrize(
    ("errors", "denied"), [([65, 65], True), ([65, 0], False), ([49], None), ([], None)]
)
def test_errno_65_on_every_interface_is_a_denied_permission(errors, denied):
    def send(error):
        if error:
            raise OSError(error, "No route to host")

    assert is_denied(errors, send) is denied

"""What the set-up assistant finds, and that its commands fix it and can be undone."""

from copy import deepcopy
from ipaddress import IPv4Interface, IPv4Network

import pytest
from pydantic import ValidationError

from tests.support.fake_mac_cluster import macs, mesh, nodes, ring, set_up
from tests.support.fake_macs import DEVICES, MEMBERS_KEY, PREFERENCES, FakeMac, Service, cable
from thunderloom.domain.cables import find_cables
from thunderloom.domain.node import NodeSettings
from thunderloom.domain.setup import PortAddress, SetupSnapshot, format_sudo_commands
from thunderloom.domain.units import GB
from thunderloom.planner.setup.commands import undo_commands
from thunderloom.planner.setup.findings import setup_findings


def topics(group):
    return [(finding.node, finding.topic) for finding in setup_findings(nodes(group))]


def networks(group):
    """Of each cable, whose two ends must agree."""
    pairs = [[end.port.address for end in each.ends] for each in find_cables(nodes(group))]
    assert all(near.network == far.network and near != far for near, far in pairs)
    return [near.network for near, _ in pairs]


def snapshot(mac):
    return SetupSnapshot(
        thunderbolt=mac.thunderbolt(afresh=True), wired_limit_mb=mac.wired_limit_mb()
    )


def test_a_working_bridge_on_thunderbolt_4_has_no_findings():
    a, b, c = group = macs(3, generation=4, rdma=False)
    cable(a, b)
    cable(b, c)
    assert topics(group) == []


@pytest.mark.parametrize("group", [ring(macs(3, generation=4)), mesh(macs(2), cables=2)])
def test_bridged_cables_in_a_loop_are_found_on_every_mac(group):
    assert topics(group) == [(mac.name, "bridge-loop") for mac in group]


def test_the_exact_commands_are_shown():
    finding, _ = setup_findings(nodes(mesh(macs(2))))
    lasting, temporary = finding.remedies
    address = lasting.changes[1].address.ip
    assert format_sudo_commands(lasting.commands).splitlines() == [
        "sudo /usr/sbin/networksetup -setnetworkserviceenabled 'Pont Thunderbolt' off",
        "sudo /sbin/ifconfig bridge0 down",
        "sudo /sbin/ifconfig bridge0 deletem en4",
        f"sudo /usr/libexec/PlistBuddy -c 'Delete {MEMBERS_KEY}:3' {PREFERENCES}",
        "sudo /usr/sbin/networksetup -createnetworkservice 'Thunderloom 1' 'Thunderbolt 1'",
        f"sudo /usr/sbin/networksetup -setmanual 'Thunderloom 1' {address} 255.255.255.252",
    ]
    assert format_sudo_commands(temporary.commands).splitlines() == [
        "sudo /sbin/ifconfig bridge0 down",
        f"sudo /sbin/ifconfig en4 inet {address} netmask 255.255.255.252",
    ]


@pytest.mark.parametrize("generation", [4, 5])
@pytest.mark.parametrize("order", [1, -1])
def test_macs_set_up_one_by_one_agree_on_a_network_for_each_cable(generation, order):
    group = set_up(mesh(macs(4, generation=generation), cables=2)[::order])
    assert topics(group) == []
    assert len(set(networks(group))) == 12
    assert all(net.prefixlen == 30 and str(net).startswith("10.213.") for net in networks(group))


@pytest.mark.parametrize(("choice", "survives"), [(0, True), (1, False)])
def test_a_remedy_survives_a_restart_just_when_it_says_so(choice, survives):
    group = mesh(macs(2))
    assert setup_findings(nodes(group))[0].remedies[choice].lasting is survives
    for mac in set_up(group, choice):
        mac.restart()
    assert (("A", "bridge") not in topics(group)) is survives


def test_a_bridge_that_is_only_down_is_kept_from_returning_with_a_restart():
    group = set_up(mesh(macs(2, bridge_up=False)))
    for mac in group:
        mac.restart()
    assert {topic for _, topic in topics(group)} == {"gpu-ceiling"}


def test_new_networks_avoid_those_that_any_mac_is_on():
    (usual,) = networks(set_up(mesh(macs(2))))
    for lan in (f"{usual[1]}/24", "10.0.0.2/8"):
        (chosen,) = networks(set_up(mesh([FakeMac("A"), FakeMac("B", lan=lan)])))
        assert not chosen.overlaps(IPv4Interface(lan).network)
        assert not chosen.overlaps(IPv4Network("192.168.0.0/16"))


def test_addresses_that_work_are_kept_and_self_assigned_ones_are_not():
    a, b = group = mesh(macs(2, bridge_up=False))
    a.services["Mine"] = Service(DEVICES[1], address="192.168.0.1/30")
    b.services["Mine"] = Service(DEVICES[8], address="192.168.0.2/30")
    assert topics(group) == []
    a.services["Mine"].address = b.services["Mine"].address = None
    assert "gave itself" in setup_findings(nodes(group))[0].cause
    assert topics(set_up(group)) == []


def test_cables_that_were_swapped_get_matching_addresses_again():
    a, b, c, d = group = macs(4)
    cable(a, b), cable(c, d)
    for mac in set_up(group):
        mac.plugged = {}
    cable(a, d), cable(c, b)
    assert {topic for _, topic in topics(group)} == {"address"}
    assert len(set(networks(set_up(group)))) == 2


def test_a_mac_with_no_other_network_is_warned_before_its_bridge_goes():
    assert "Wi-Fi or Ethernet first" in setup_findings(nodes(mesh(macs(2, lan=None))))[0].fix


@pytest.mark.parametrize("choice", [0, 1])
def test_undoing_restores_what_was_there(choice):
    a, _ = group = mesh(macs(2), cables=2)
    a.services["Mine"] = Service(DEVICES[1], address="10.9.9.9/24")
    before, made = snapshot(a), setup_findings(nodes(group))[0].remedies[choice]
    assert undo_commands(made, before, before) == ()
    a.obey(made.commands)
    a.obey(undo_commands(made, before, snapshot(a)))
    after = snapshot(a).thunderbolt
    assert (after.bridge_on, after.bridge_service.enabled) == (True, True)
    assert [p.address for p in after.ports] == [p.address for p in before.thunderbolt.ports]
    assert a.members == set(a.stored_members) == set(DEVICES.values())
    assert undo_commands(made, before, snapshot(a)) == ()
    assert topics(set_up(group, choice)) == []


@pytest.mark.parametrize(
    ("facts", "topic", "step"),
    [
        ({"rdma": False}, "rdma", "rdma_ctl enable"),
        ({"rdma": False, "macos": "27.0"}, "rdma", "In System Settings, search for RDMA"),
        ({"macos": "15.5"}, "rdma", "Software Update"),
        ({"macos": "26.2"}, "rdma", "Software Update"),
        ({"jaccl": False}, "rdma", "make setup"),
        ({"denied": True}, "local-network", "Privacy & Security > Local Network"),
        ({"denied": True}, "local-network", "choose Stop Agent and Quit"),
        ({"firewall_level": 1}, "firewall-prompt", "socketfilterfw --unblockapp /"),
        ({"firewall_level": 1, "firewall_rule": "blocked"}, "firewall", "--unblockapp /"),
        ({"firewall_level": 2, "firewall_rule": "permitted"}, "firewall", "--setblockall off"),
    ],
)
def test_what_no_command_can_do_gets_steps(facts, topic, step):
    (finding,) = setup_findings(nodes(set_up(mesh([FakeMac("A"), FakeMac("B", **facts)]))))
    assert (finding.node, finding.topic, finding.remedies) == ("B", topic, ())
    assert step in " ".join(finding.steps)


def test_a_firewall_that_allows_thunderloom_is_no_finding():
    assert topics([FakeMac("A", firewall_level=1, firewall_rule="permitted")]) == []


def test_only_cabled_ports_leave_the_bridge_and_a_remedy_that_fails_half_way_is_undone():
    a, _ = group = mesh(macs(2), cables=3)
    before, made = snapshot(a), setup_findings(nodes(group))[0].remedies[0]
    for done in range(len(made.commands) + 1):
        mac = deepcopy(a)
        mac.obey(made.commands[:done])
        mac.obey(undo_commands(made, before, snapshot(mac)))
        assert mac.members == set(mac.stored_members) == set(DEVICES.values())
    a.obey(made.commands)
    assert set(a.stored_members) == {d for n, d in DEVICES.items() if n not in a.plugged}


def test_a_low_ceiling_is_found_unless_the_mac_is_limited_anyway():
    mac = FakeMac("A", ceiling_mb=0)
    ((remedy,),) = (finding.remedies for finding in setup_findings([mac.node()]))
    assert (
        format_sudo_commands(remedy.commands) == "sudo /usr/sbin/sysctl iogpu.wired_limit_mb=57344"
    )
    assert not remedy.lasting
    assert setup_findings([mac.node(settings=NodeSettings(memory_limit_bytes=40 * GB))]) == []


@pytest.mark.parametrize("address", ["192.168.0.1/30", "10.213.0.1/8", "10.213.0.0/30", "$(id)"])
def test_only_a_cables_address_is_a_valid_change(address):
    with pytest.raises(ValidationError):
        PortAddress(receptacle=1, address=address)

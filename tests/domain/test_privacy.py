"""Which links may carry tensors unencrypted."""

from ipaddress import IPv4Network

from tests.support.fake_mac_cluster import macs, mesh, nodes, set_up
from thunderloom.domain.node import Link, Network, NodeSettings
from thunderloom.domain.privacy import needs_encryption, trustable_networks
from thunderloom.domain.thunderbolt import BRIDGE

WIFI = Network(addresses=IPv4Network("192.168.1.0/24"), kind="wifi")


def path(source, target, kind, **changes):
    near, far = (next(i for i in node.interfaces if i.kind == kind) for node in (source, target))
    ends = {"interface": near.name, "target_interface": far.name, "address": far.address}
    measured = {"source": "A", "target": "B", "kind": kind, "rtt_ms": 1, "capacity_bytes_per_s": 1}
    return Link(**measured | ends | changes)


def trusting(node, network):
    return node.model_copy(update={"settings": NodeSettings(trusted_network=network)})


def test_a_bridged_cable_is_private():
    a, b = nodes(mesh(macs(2)))
    bridged = path(a, b, "wifi", interface=BRIDGE, target_interface=BRIDGE)
    assert not needs_encryption(bridged, a, b)
    assert needs_encryption(bridged, *nodes(macs(2))), "no cable joins these two"


def test_only_a_direct_cable_that_both_ports_confirm_is_private():
    a, b = nodes(set_up(mesh(macs(2))))
    cable = path(a, b, "thunderbolt")
    assert not needs_encryption(cable, a, b)
    assert needs_encryption(path(a, b, "wifi"), a, b)
    for change in {"via": ("C",)}, {"misrouted": True}, {"interface": path(a, b, "wifi").interface}:
        assert needs_encryption(cable.model_copy(update=change), a, b)
    unaware = tuple(port.model_copy(update={"far_bus": None}) for port in b.thunderbolt.ports)
    for facts in None, b.thunderbolt.model_copy(update={"ports": unaware}):
        assert needs_encryption(cable, a, b.model_copy(update={"thunderbolt": facts}))


def test_a_network_is_private_only_while_both_ends_trust_that_very_one():
    a, b = nodes(macs(2))
    link = path(a, b, "wifi")
    assert trustable_networks([a, b]) == [WIFI]
    assert not needs_encryption(link, trusting(a, WIFI), trusting(b, WIFI))
    assert needs_encryption(link, trusting(a, WIFI), b)
    at_home = WIFI.model_copy(update={"kind": "ethernet"})
    assert needs_encryption(link, trusting(a, at_home), trusting(b, at_home))

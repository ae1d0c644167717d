"""Cables, the choice between RDMA and TCP, and JACCL's settings beside those of MLX's launcher."""

import json
from itertools import combinations
from types import SimpleNamespace

import pytest

from tests.support.fake_mac_cluster import macs, mesh, nodes, ring, set_up
from tests.support.fake_macs import DEVICES, FakeMac, cable
from thunderloom.domain.cables import cables_between, find_cables
from thunderloom.domain.node import Link, NodeSettings
from thunderloom.domain.plan import Plan
from thunderloom.domain.rdma import carries_rdma
from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.loop.timings import TimingAggregator
from thunderloom.engine.tensor.traffic import bytes_received
from thunderloom.planner.network.transport import choose_transport


def launched_by_mlx(group, backend, monkeypatch):
    """Each rank's variables and device file, from `mlx.distributed_config` and `mlx.launch`."""
    from mlx._distributed_utils import common, config, launch

    by_name, saved, started = {mac.name: mac for mac in group}, [], []

    def ssh(command, **_):
        return SimpleNamespace(stdout=by_name[command[1]].tool(*command[2:]).encode())

    monkeypatch.setattr(config, "run", ssh)
    monkeypatch.setattr(config, "add_ips", lambda *_: None)
    monkeypatch.setattr(config.IPConfigurator, "setup", lambda *_, **__: None)
    monkeypatch.setattr(config, "save_hostfile", lambda _, hostfile: saved.append(hostfile))
    monkeypatch.setattr(launch, "_launch_with_io", lambda _, ranks, __: started.extend(ranks))
    flags = {"verbose": False, "auto_setup": False, "cwd": None, "python": None, "env": []}
    arguments = SimpleNamespace(backend=backend, starting_port=5000, **flags)
    hosts = [common.Host(rank, mac.name, ["10.0.0.1"], []) for rank, mac in enumerate(group)]
    ports, index = config.extract_connectivity(hosts, False)
    addresses = config.IPConfigurator(hosts, ports, index)
    if backend == "jaccl":
        config.configure_jaccl(arguments, hosts, addresses, [])
    else:
        widest = config.extract_rings(config.make_connectivity_matrix(ports, index))[0]
        config.configure_jaccl_ring(arguments, hosts, addresses, widest, [])
    launch.launch_jaccl(None, saved[0].hosts, arguments, ["worker"])
    return [
        (dict(item.split("=") for item in env) | {"MLX_RANK": str(rank)}, files["MLX_IBV_DEVICES"])
        for (rank, _, _, _, files, env, _), _ in started
    ]


def wiring(device_file):
    """Which device meets which. The order of a pair's cables is free, if both ends share it."""
    matrix = json.loads(device_file)
    return {
        (a, b): set(zip(cell, matrix[b][a], strict=True)) if isinstance(cell, list) else cell
        for a, row in enumerate(matrix)
        for b, cell in enumerate(row)
    }


@pytest.mark.parametrize(
    ("shape", "size", "cables", "backend"),
    [
        (mesh, 2, 1, "jaccl"),
        (mesh, 2, 2, "jaccl"),
        (mesh, 4, 1, "jaccl"),
        (mesh, 8, 1, "jaccl"),
        (ring, 4, 1, "jaccl-ring"),
        (ring, 5, 2, "jaccl-ring"),
    ],
)
def test_the_settings_are_those_of_mlxs_own_launcher(shape, size, cables, backend, monkeypatch):
    group = set_up(shape(macs(size), cables))
    fabric = choose_transport(nodes(group)).fabric
    launched = launched_by_mlx(group, backend, monkeypatch)
    assert len(launched) == size
    for rank, (variables, device_file) in enumerate(launched):
        ours = fabric.environment(rank, "10.0.0.1:5000", "devices.json")
        assert ours == variables | {"MLX_IBV_DEVICES": "devices.json"}
        assert wiring(fabric.device_file()) == wiring(device_file)


def test_two_cables_are_in_the_same_order_from_both_ends():
    a, b = nodes(mesh(macs(2), cables=2))
    assert [each.reversed() for each in cables_between(a, b)] == cables_between(b, a)
    assert len(find_cables([b, a])) == 2


def test_a_mac_behind_a_hub_is_found_from_one_end_but_gets_no_rdma():
    a, b = macs(2)
    near, far = cable(a, b)
    a.plugged[near] = {"_name": "Hub", "_items": [a.plugged[near][0]]}, 80
    b.plugged[far] = {"_name": "Hub"}, 80
    assert len(find_cables(nodes([a, b]))) == 1
    assert "not joined directly" in choose_transport(nodes(set_up([a, b]))).reason


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"generation": 4}, "B has Thunderbolt 4."),
        ({"macos": "26.1"}, "needs macOS 26.2 or later on B"),
        ({"macos": "26.2.1"}, "B has macOS 26.2, whose RDMA differs from that on A"),
        ({"rdma": False}, "has not been enabled on B"),
        ({"jaccl": False}, "MLX on B has no RDMA"),
    ],
)
def test_one_mac_that_is_not_ready_means_tcp_and_is_named(facts, reason):
    transport = choose_transport(nodes(set_up(mesh([FakeMac("A"), FakeMac("B", **facts)]))))
    assert (transport.kind, transport.fabric) == ("tcp", None)
    assert reason in transport.reason


def test_every_port_must_be_really_ready():
    def reason(group):
        return choose_transport(nodes(group)).reason

    a, b = group = mesh(macs(2))
    assert reason(group) == "A has its Thunderbolt Bridge on."
    a.bridge_up = b.bridge_up = False
    assert reason(group) == "Thunderbolt port 1 of A has no address."
    set_up(group)
    b._devinfo = lambda: FakeMac._devinfo(b).replace("PORT_ACTIVE (4)", "PORT_DOWN (1)")
    assert reason(group) == "RDMA is not active on Thunderbolt port 8 of B."
    assert "turned off" in choose_transport([a.node(settings=NodeSettings(rdma="off"))] * 2).reason
    cable(*(slow := macs(2)), gigabits_per_s=40)
    assert "its cable is not Thunderbolt 5" in reason(set_up(slow))


def test_macs_that_all_have_26_2_may_use_rdma():
    assert choose_transport(nodes(set_up(mesh(macs(2, macos="26.2"))))).kind == "jaccl-mesh"


def test_a_ring_must_be_closed_in_rank_order():
    a, b, c, d = nodes(set_up(ring(macs(4))))
    assert str(choose_transport([a, b, c, d])) == "RDMA (ring). No Thunderbolt cable joins A and C."
    assert str(choose_transport([a, c, b, d])) == "TCP. No Thunderbolt cable joins A and C."
    assert str(choose_transport([a, b, c])) == "TCP. No Thunderbolt cable joins C and A."


def test_nine_macs_in_a_mesh_form_a_ring():
    group = mesh(macs(9))
    for mac in group:
        mac.bridge_up = False
        mac.temporary_addresses = dict.fromkeys(DEVICES.values(), "169.254.1.1/16")
    assert str(choose_transport(nodes(group))) == "RDMA (ring). A mesh holds at most 8 Macs."


def test_a_spare_cable_is_left_out_so_that_all_pairs_have_as_many():
    group = ring(macs(4))
    cable(*group[:2])
    devices = choose_transport(nodes(set_up(group))).fabric.devices
    assert {len(cell) for row in devices for cell in row} == {0, 1}


def test_a_ring_of_cables_needs_no_other_network():
    assert choose_transport(nodes(set_up(ring(macs(4, lan=None))))).kind == "jaccl-ring"


def test_only_the_path_over_a_ready_cable_is_marked():
    a, b = nodes(set_up(mesh(macs(2))))
    measured = {"source": "A", "target": "B", "rtt_ms": 1, "capacity_bytes_per_s": 1}
    paths = [Link(kind=i.kind, interface=None, address=i.address, **measured) for i in b.interfaces]
    marked = {path.kind: carries_rdma(path, a, b) for path in paths}
    assert marked == {"thunderbolt": True, "wifi": False}


def test_a_meshs_all_reduces_are_counted_on_every_cable():
    assert bytes_received("jaccl-mesh", "reduce", 2, 1 << 20) == (0, 1 << 20)
    assert bytes_received("jaccl-mesh", "reduce", 4, 1 << 20) == (1 << 19, 1 << 19)
    assert bytes_received("jaccl-ring", "reduce", 4, 1000) == (750, 750)
    ranks = Ring.of(Plan.parse("A+B+C+D:0-3").replicas[0])
    stamp = RankTiming(0, 0, 0, *bytes_received("jaccl-mesh", "reduce", 4, 1000))
    carried = TimingAggregator(ranks, is_mesh=True).link_bytes([stamp] * 4)
    assert all(carried[a, b] == carried[b, a] == 1000 for a, b in combinations("ABCD", 2))

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.wiring import both_ways, mac, status_of
from thunderloom.planner.network.cabling import recommend_cabling
from thunderloom.planner.network.topology import recognise_topology

EVERY_PAIR = "ab ac ad bc bd cd"


@pytest.mark.parametrize(
    ("cables", "words"),
    [
        ("ab", "A pair of Macs"),
        ("ab bc cd", "A daisy chain of 4 Macs"),
        ("ac cb bd da", "A ring of 4 Macs"),
        (EVERY_PAIR, "A mesh of 4 Macs"),
        ("ba bc bd", "A star of 4 Macs around b"),
        ("ab ac ad de", "A tree of 5 Macs"),
        ("ab bc ca cd", "A partial mesh of 4 Macs"),
    ],
)
def test_a_shape_is_recognised_from_paths_or_from_ports(cables, words):
    names = sorted(set(cables) - {" "})
    by_paths = recognise_topology(status_of(names, both_ways(cables)))
    by_ports = recognise_topology(status_of([mac(name, cables) for name in names]))
    assert str(by_paths) == str(by_ports) == f"{words}, over Thunderbolt"


def test_a_switch_or_wifi_is_a_star_unless_cables_join_every_mac():
    wifi = both_ways(EVERY_PAIR, "wifi", 0.3)
    switch = both_ways(EVERY_PAIR, "ethernet", 1, shared=True)
    assert str(recognise_topology(status_of("abcd", wifi))) == "A star of 4 Macs, which share Wi-Fi"
    assert (
        recognise_topology(status_of("abcd", wifi + switch + both_ways("ab"))).shared == "ethernet"
    )
    chain = recognise_topology(status_of("abcd", switch + both_ways("ca ad db")))
    assert (chain.shape, chain.order) == ("daisy chain", tuple("bdac"))


def test_a_relay_is_no_cable_and_unmeasured_macs_have_no_shape():
    paths = both_ways("ab bc") + both_ways("ac", via=("b",))
    assert recognise_topology(status_of("abc", paths)).shape == "daisy chain"
    assert recognise_topology(status_of("abc", both_ways("ab"))).shape is None


def advice(names, cables="", **options):
    return recommend_cabling(status_of([mac(name, cables, **options) for name in names]))


def test_a_mesh_is_advised_where_ports_allow_and_otherwise_a_ring():
    assert advice("abcd", ports=3).shape == "mesh"
    assert advice("abcd", ports=3, drives=1).shape == "ring"
    assert advice("abcdefgh", ports=6).verdict == "A ring of 8 cables suits these Macs"
    assert advice("abc", ports=1).shape is None


def test_the_present_cables_are_kept():
    cabling = advice("abcde", "ac ce eb bd", ports=2)
    assert cabling.missing == {frozenset("ad")}
    assert cabling.notes[0] in ("Connect a to d.", "Connect d to a.")


@given(st.lists(st.integers(0, 6), min_size=2, max_size=10))
def test_advice_joins_every_mac_with_the_ports_that_it_has(counts):
    ports = dict(zip("abcdefghij", counts, strict=False))
    cabling = recommend_cabling(
        status_of([mac(name, ports=count) for name, count in ports.items()])
    )
    used = Counter(name for pair in cabling.cables for name in pair)
    assert all(used[name] <= count for name, count in ports.items())
    if cabling.shape:
        cabled = status_of(ports, both_ways(" ".join(map("".join, cabling.cables))))
        assert recognise_topology(cabled).shape == cabling.shape


@pytest.mark.parametrize(("generation", "rdma"), [(5, True), (4, False), (None, None)])
def test_rdma_is_advised_only_when_every_mac_has_thunderbolt_5(generation, rdma):
    cabling = recommend_cabling(status_of([mac("a"), mac("b", generation=generation)]))
    assert cabling.rdma is rdma
    assert ("RDMA" in " ".join(cabling.notes)) == bool(rdma)


def test_unknown_ports_give_no_advice():
    cabling = recommend_cabling(status_of([mac("a"), "b"]))
    assert (cabling.shape, cabling.rdma, cabling.cables) == (None, None, set())
    assert cabling.notes == ("The Thunderbolt ports of b are not known.",)


def test_a_loop_needs_the_bridge_off():
    assert "Bridge off" in advice("abc").notes[-1]
    for cabling in advice("ab"), advice("abc", bridge_on=False):
        assert "Bridge" not in " ".join(cabling.notes)

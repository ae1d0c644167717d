import pytest

from tests.support.wiring import both_ways, mac, path, status_of
from thunderloom.domain.node import Interface
from thunderloom.planner.network.link_health import link_warnings

WIFI = both_ways("ab", "wifi", 0.3, rtt_ms=6)


def causes(nodes, paths):
    return [problem.cause for problem in link_warnings(status_of(nodes, paths))]


def with_port(name, interface, address, kind="thunderbolt", gigabits=None):
    rate = gigabits and gigabits * 1e9 / 8
    port = Interface(
        name=interface, address=address, prefix=16, kind=kind, negotiated_bytes_per_s=rate
    )
    return mac(name, interfaces=[port])


def test_healthy_links_and_wifi_with_no_cable_give_no_warning():
    assert causes("ab", WIFI) == causes("ab", WIFI + both_ways("ab")) == []


def test_wifi_beside_a_cable_is_reported_with_the_cables_fault():
    assert "one direction only" in causes("ab", [*WIFI, path("a", "b")])[0]
    assert "no usable addresses" in causes([mac("a", "ab"), mac("b", "ab")], WIFI)[0]
    macs = with_port("a", "en2", "169.254.1.1"), with_port("b", "en3", "169.254.9.9")
    assert causes(macs, WIFI) == [
        "a and b use Wi-Fi: nothing sent to 169.254.9.9 arrives on en3, a wired port."
    ]


def test_ethernet_beside_a_thunderbolt_cable_is_reported():
    macs, lan = [mac("a", "ab"), mac("b", "ab")], both_ways("ab", "ethernet", 0.94, shared=True)
    assert causes(macs, lan) == [
        "a and b use Ethernet, because macOS does not route their traffic over their Thunderbolt "
        "cable."
    ]
    assert causes(macs, lan + both_ways("ab")) == causes("ab", lan) == []


def test_ports_that_lead_to_a_third_mac_are_no_idle_cable():
    macs = [with_port(name, "thunderbolt-c", f"169.254.1.{ord(name)}") for name in "ab"]
    assert causes([*macs, "c"], WIFI + both_ways("ac bc")) == []


@pytest.mark.parametrize(
    ("negotiated", "measured", "words"),
    [(10, 0.94, "of the 10 Gbit/s that its ports"), (0.1, 0.094, "negotiated only 100 Mbit/s")],
)
def test_ethernet_is_compared_with_its_negotiated_rate(negotiated, measured, words):
    macs = [with_port(name, "ethernet", "10.0.0.1", "ethernet", negotiated) for name in "ab"]
    (cause,) = causes(macs, both_ways("ab", "ethernet", measured, shared=True))
    assert words in cause


def test_slow_degraded_and_asymmetric_links_are_each_reported_once():
    assert causes("ab", both_ways("ab", gigabits=0.4)) == [
        "The Thunderbolt link from a to b carries 400 Mbit/s, where Thunderbolt 4 is rated at "
        "40 Gbit/s."
    ]
    fallen = [path("a", "b"), path("b", "a", gigabits=5, earlier_bytes_per_s=20e9 / 8)]
    assert causes("ab", fallen) == [
        "The Thunderbolt link from b to a has fallen from 20 Gbit/s to 5 Gbit/s."
    ]
    (cause,) = causes("ab", [path("a", "b", gigabits=5), path("b", "a")])
    assert cause.endswith("carries 5 Gbit/s, against 20 Gbit/s the other way.")

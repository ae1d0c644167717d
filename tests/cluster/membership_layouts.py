"""Paths that fall silent and addresses that change. Only `make cabling` runs them."""

import time

import pytest

from tests.support import chains
from tests.support.chains import FAST_MEGABITS

pytestmark = pytest.mark.skipif(**chains.NO_NAMESPACES)


def reaches(name, prefix):
    return lambda status: (status.node(name).address or "").startswith(prefix)


def events(host):
    return chains.using(host, lambda client: anext(client.activity()))


def test_the_connection_moves_to_the_other_path_when_its_own_falls_silent(net):
    a, b = map(net.host, "ab")
    net.cable(a, b, "10.1.0", FAST_MEGABITS)
    net.lan([a, b], "10.2.0", FAST_MEGABITS)
    net.start_agents(a, b)
    chains.pair(a, b, "10.1.0.2")
    chains.wait_until(a, lambda status: len(status.paths) == 4)
    for _ in range(4):
        on_cable = reaches("b", "10.1.")(chains.wait_until(a, bool))
        ends = {a: "to-b", b: "to-a"} if on_cable else {a: "lan", b: "lan"}
        for host, interface in ends.items():
            host.limit_rate(interface, FAST_MEGABITS, burst="10b")  # which no packet fits
        silent_s = time.monotonic()
        chains.wait_until(a, reaches("b", "10.2." if on_cable else "10.1."))
        print(f"Back after {time.monotonic() - silent_s:.1f} s.")
        for host, interface in ends.items():
            host.limit_rate(interface, FAST_MEGABITS)
    titles = [event.title for event in events(a)]
    assert "A path to b stopped responding" in titles
    assert "b went offline" not in titles


@pytest.mark.parametrize("moving", ["b", "ab"])
def test_macs_find_each_other_at_new_addresses(net, moving):
    a, b = map(net.host, "ab")
    net.cable(a, b, "10.1.0", FAST_MEGABITS)
    net.start_agents(a, b)
    chains.pair(a, b, "10.1.0.2")
    chains.wait_until(b, reaches("a", "10.1.0.1:"))
    moved_s = time.monotonic()
    for host, interface, address in (a, "to-b", "10.1.0.11"), (b, "to-a", "10.1.0.12"):
        if host.name in moving:
            host.ip("address", "flush", "dev", interface)
            host.ip("address", "add", f"{address}/24", "dev", interface)
    chains.wait_until(a, reaches("b", "10.1.0.12:"))
    chains.wait_until(b, reaches("a", "10.1.0.11:" if "a" in moving else "10.1.0.1:"))
    print(f"Together again after {time.monotonic() - moved_s:.1f} s.")
    assert "b changed address" in [event.title for event in events(a)]

"""Further layouts of namespaces. They take minutes, so only `make cabling` runs them."""

import pytest

from tests.support import chains
from tests.support.chains import FAST_MEGABITS, MESSAGE, REPLY_TOKENS, SLOW_MEGABITS
from tests.support.reference import greedy_tokens
from thunderloom.planner.network.topology import recognise_topology
from thunderloom.protocol.client import Client

pytestmark = pytest.mark.skipif(**chains.NO_NAMESPACES)


def chain_of(net, names):
    hosts = list(map(net.host, names))
    for number in range(1, len(hosts)):
        net.cable(hosts[number - 1], hosts[number], f"10.{number}.0", FAST_MEGABITS)
    net.start_agents(*hosts)
    for number in range(1, len(hosts)):
        chains.pair(hosts[number - 1], hosts[number], f"10.{number}.0.2")
    chains.wait_until(hosts[0], lambda status: len(status.links) == len(hosts) * (len(hosts) - 1))
    return hosts


def test_the_ends_of_a_chain_of_four_share_layers_through_two_relays(net, tiny_model):
    a, *_ = chain_of(net, "abcd")
    chains.using(a, Client.measure_links)
    status = chains.wait_until(a, lambda s: all(link.all_reduce_ms for link in s.links))
    assert (status.link("a", "d").via, status.link("d", "a").via) == (("b", "c"), ("c", "b"))
    result, _ = chains.ask_and_count(a, tiny_model, "a+d:0-5", [])
    assert result.token_ids == greedy_tokens(tiny_model, MESSAGE, REPLY_TOKENS)


def test_a_closing_cable_takes_over_from_the_relay(net):
    a, _, c = chain_of(net, "abc")
    net.cable(a, c, "10.9.0", FAST_MEGABITS)
    status = chains.wait_until(a, lambda s: sum(not link.via for link in s.links) == 6)
    assert recognise_topology(status).shape == "mesh"


def test_a_cable_that_slows_down_is_named(net):
    a, _ = chain_of(net, "ab")
    a.limit_rate("to-b", SLOW_MEGABITS)
    chains.using(a, Client.measure_links)
    status = chains.using(a, Client.status)
    (warning,) = [each for each in status.warnings if each.code == "link"]
    assert warning.cause.startswith("The link from a to b has fallen from")


def test_a_cables_address_that_is_routed_over_the_lan_does_not_count_as_the_cable(net):
    a, b = map(net.host, "ab")
    net.lan([a, b], "10.2.0", SLOW_MEGABITS)
    net.cable(a, b, "169.254.7", FAST_MEGABITS, prefix=16)
    for host in a, b:
        host.ip("route", "add", "169.254.7.0/24", "dev", "lan")
    net.start_agents(a, b)
    chains.pair(a, b, "10.2.0.2")
    status = chains.wait_until(a, lambda status: len(status.links) == 2)
    assert [(path.interface, path.target_interface) for path in status.paths] == [
        ("lan", "lan")
    ] * 2
    assert {link.address for link in status.links} == {"10.2.0.1", "10.2.0.2"}

from itertools import permutations

from tests.support.wiring import both_ways, path, status_of
from thunderloom.planner.network.paths import (
    choose_links,
    distinct_paths,
    ordered_paths,
    shortest_route,
)


def kinds(paths):
    return {link.source + link.target: link.kind for link in choose_links(paths)}


def test_both_ends_take_one_cable_even_if_each_measured_another_as_faster():
    paths = [
        *(path("a", "b", "ethernet", 10), path("b", "a", "ethernet", 8)),
        *(path("a", "b", "thunderbolt", 9), path("b", "a", "thunderbolt", 9)),
    ]
    for order in permutations(paths):
        assert kinds(order) == {"ab": "thunderbolt", "ba": "thunderbolt"}


def test_a_tie_is_settled_alike_in_any_order():
    paths = both_ways("ab", "ethernet") + both_ways("ab", "thunderbolt")
    assert len({frozenset(choose_links(order)) for order in permutations(paths)}) == 1


def test_a_short_round_trip_outweighs_a_somewhat_higher_rate():
    paths = both_ways("ab", "wifi", 1.5, rtt_ms=8) + both_ways("ab", "ethernet", 0.94, rtt_ms=0.4)
    assert set(kinds(paths).values()) == {"ethernet"}


def test_a_cable_that_works_one_way_is_used_only_if_nothing_works_both_ways():
    assert kinds([path("a", "b"), *both_ways("ab", "wifi", 0.3)]) == {"ab": "wifi", "ba": "wifi"}
    assert kinds([path("a", "b"), path("b", "a", "wifi")]) == {"ab": "thunderbolt", "ba": "wifi"}


def test_an_address_that_leads_over_another_interface_is_no_further_path():
    wifi = path("a", "b", "wifi", 0.3)
    stray = path("a", "b", "wifi", 0.4, address="169.254.1.2", misrouted=True)
    assert distinct_paths([stray, wifi]) == (wifi,)


def test_a_table_starts_with_the_path_in_use_and_gives_its_all_reduce_time_both_ways():
    paths = [*both_ways("ab", "ethernet", 1), path("b", "a"), path("a", "b", all_reduce_ms=0.3)]
    status = status_of("ab", paths)
    rows = [(each.source, each.all_reduce_ms, status.uses(each)) for each in ordered_paths(status)]
    assert rows == [("a", 0.3, True), ("b", 0.3, True), ("a", None, False), ("b", None, False)]


def test_a_route_has_the_fewest_relays():
    neighbours = {"a": "be", "b": "ac", "c": "bd", "d": "ce", "e": "da"}
    routes = [shortest_route(neighbours, "a", target) for target in "bcdz"]
    assert routes == [(), ("b",), ("e",), None]

"""Who gets a model next, and when a model is idle."""

from dataclasses import replace

from thunderloom.protocol.on_demand import Granted, Hold
from thunderloom.serving.on_demand.demand import ADOPTION_S, Demand, Resident

LATER_S = ADOPTION_S + 1


def resident(name, **fields):
    return {name: Resident(Granted(id=name), **{"on_demand": True} | fields)}


def observed(residents, *holds, keep_alive_s=60):
    demand = Demand()
    claims = [demand.add(hold) for hold in holds]
    demand.observe(residents, keep_alive_s, 0)
    return demand, claims


def test_all_that_wait_for_a_model_go_together_and_the_others_keep_their_order():
    demand, claims = observed({}, *(Hold(model=name) for name in "abcab"))
    assert demand.wanted({}) == [("a", None), ("b", None), ("c", None)]
    demand.observe(loaded := resident("a"), 60, 1)
    assert [claim.is_waiting for claim in claims] == [False, True, True, False, True]
    assert demand.wanted(loaded) == [("b", None), ("c", None)]


def test_a_model_that_must_make_room_takes_new_requests_only_while_it_loads():
    demand, _ = observed(resident("a", is_loading=True))
    demand.draining = frozenset("a")
    early = demand.add(Hold(model="a"))
    demand.observe(resident("a", is_loading=True), 60, 1)
    late = demand.add(Hold(model="a"))
    demand.observe(ready := resident("a"), 60, LATER_S)
    assert (early.is_waiting, late.is_waiting) == (False, True)
    assert not demand.is_idle("a", ready, LATER_S)
    demand.remove(early, LATER_S)
    assert demand.is_idle("a", ready, LATER_S)


def test_the_longest_idle_goes_first_and_what_a_person_deployed_never():
    residents = resident("held") | resident("recent") | resident("old") | resident("pinned")
    residents |= resident("own", on_demand=False) | resident("cut off", is_reachable=False)
    holds = Hold(model="held"), Hold(model="recent"), Hold(model="pinned", is_pinned=True)
    demand, (_, recent, _) = observed(residents, *holds)
    demand.remove(recent, 5)
    assert demand.unloadable(residents, 10) == ["old", "recent", "held"]
    assert demand.expired(residents, 61) == ["old"]
    assert demand.expired(residents, 10**6) == ["old", "recent"]


def test_the_latest_request_sets_how_long_a_model_stays():
    residents = resident("a")
    demand, (first,) = observed(residents, Hold(model="a", keep_alive_s=-1))
    demand.remove(first, 1)
    assert demand.expired(residents, 10**9) == []
    second, direct = (
        demand.add(Hold(model="a", keep_alive_s=0)),
        demand.add(Hold(model="a", is_running=True)),
    )
    demand.observe(residents, 60, LATER_S)
    demand.remove(second, LATER_S)
    assert demand.expired(residents, LATER_S) == []
    demand.remove(direct, LATER_S)
    assert demand.expired(residents, LATER_S) == ["a"]


def test_a_new_loader_spares_models_until_their_holds_can_have_moved():
    demand, _ = observed(residents := resident("a"), keep_alive_s=0)
    assert demand.expired(residents, ADOPTION_S / 2) == []
    answering = {"a": replace(residents["a"], is_answering=True)}
    assert demand.expired(answering, LATER_S) == []
    assert demand.expired(residents, LATER_S) == ["a"]


def test_a_model_is_loaded_again_for_a_longer_context_or_after_losing_a_mac():
    residents = resident("short", context_tokens=512) | resident("lost", is_usable=False)
    holds = [Hold(model="short", context_tokens=tokens) for tokens in (512, 513)]
    demand, _ = observed(residents, *holds, Hold(model="lost"))
    assert demand.wanted(residents) == [("short", 513), ("lost", None)]

"""How a step's time and bytes are put down to nodes and links."""

import pytest

from thunderloom.domain.plan import Plan
from thunderloom.domain.ring import Ring
from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.loop.step import Step
from thunderloom.engine.loop.timed_steps import TimedStepPolicy
from thunderloom.engine.loop.timings import TimingAggregator, with_latencies


def ring(plan):
    return Ring.of(Plan.parse(plan).replicas[0])


def pipeline_lap(wait_ms):
    return [RankTiming(wait_ms, 1, 10, 0, 0, rtt_ms=rtt_ms) for rtt_ms in (0.1, 19.8, 0.1)]


def test_time_that_no_rank_accounts_for_goes_to_the_link_with_the_slow_ping():
    timings = with_latencies(pipeline_lap(wait_ms=5), [0, 1], round_ms=20 + 3 + 40)
    link_ms = TimingAggregator(ring("a:0,b:1,c:2")).link_ms(timings)
    assert link_ms == pytest.approx({("c", "a"): 1.2, ("a", "b"): 40.6, ("b", "c"): 1.2})


def test_time_in_a_queue_is_not_blamed_on_a_link():
    timings = with_latencies(pipeline_lap(wait_ms=0), [0, 1], round_ms=500)
    assert [timing.transfer_ms for timing in timings] == pytest.approx([1.05, 10.9, 1.05])


def test_a_lone_tensor_stage_queues_only_behind_its_slow_link():
    timings = with_latencies(pipeline_lap(wait_ms=0), [], round_ms=3 + 500)
    assert [timing.transfer_ms for timing in timings] == pytest.approx([3.5, 496, 3.5])


def test_members_keep_their_own_compute_and_the_slow_link_gets_the_all_reduces():
    timings = [
        RankTiming(0, 0, ms, 0, 0, rtt_ms=rtt_ms, all_reduce_ms=40, peer_wait_ms=60 - ms)
        for ms, rtt_ms in ((60, 1), (6, 18), (6, 1))
    ]
    aggregator = TimingAggregator(ring("a+b+c:0-9"))
    assert [own.compute_ms for own in aggregator.node_timings(timings, 100)] == [60, 6, 6]
    assert aggregator.cost(timings)[:3] == (100, 24, 100)
    link_ms = aggregator.link_ms(timings)
    assert link_ms["a", "b"] == link_ms["b", "a"] == 18
    assert sum(link_ms.values()) == 40


@pytest.mark.parametrize(("plan", "timed"), [("a+b:0-29", 3 + 8), ("a:0-14,b:15-29", 0)])
def test_few_steps_are_timed_and_always_the_first_of_a_kind(plan, timed):
    policy, decode = TimedStepPolicy(ring(plan)), Step(tokens=((1,),), needs_logits=True)
    turns = []
    for _ in range(1000):
        turns.append(policy.take_turn(decode))
        policy.observe(decode, turns[-1], lap_ms=20)
    assert sum(turns) == timed
    assert turns[0] == policy.take_turn(Step(tokens=((1,) * 64,))) == bool(timed)


def test_costly_timed_steps_are_rarer_and_a_change_of_speed_is_timed_at_once():
    policy, decode = TimedStepPolicy(ring("a+b:0-29")), Step(tokens=((1,),), needs_logits=True)

    def is_timed(plain_ms):
        turn = policy.take_turn(decode)
        policy.observe(decode, turn, plain_ms + 200 * turn)
        return turn

    assert 200 * sum(is_timed(20) for _ in range(20_000)) < 0.012 * 20 * 20_000
    assert not policy.speed_has_changed
    assert any(is_timed(40) for _ in range(3))
    assert policy.speed_has_changed  # so the leader pings the links again

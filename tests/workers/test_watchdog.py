"""How the watchdog tells a stall from slow work, and the leader's timeout for a step."""

from thunderloom.engine.loop.step import Step
from thunderloom.engine.loop.step_timeout import MIN_TIMEOUT_S, UNMEASURED_TIMEOUT_S, StepTimeout
from thunderloom.workers.watchdog import Watchdog


def first_failure(watchdog, renewed=True, suspended=False, checks=1000):
    for count in range(1, checks + 1):
        if renewed:
            watchdog.renew()
        if failed := watchdog.check(suspended):
            return count, failed
    return None


def leader(allowed_s, timeout_factor=1):
    watchdog = Watchdog("studio", ("mini",), timeout_factor)
    watchdog.record_progress(allowed_s)
    return watchdog


def test_a_worker_that_is_idle_or_making_progress_does_not_fail():
    assert first_failure(leader(None)) is None
    watchdog = leader(10)
    for _ in range(10):
        assert first_failure(watchdog, checks=9) is None
        watchdog.record_progress(10)


def test_a_stall_past_its_timeout_names_every_mac_and_blames_none():
    checks, failed = first_failure(leader(10))
    assert (checks, failed.is_secondary) == (11, True)
    assert "studio and mini has made no progress for 11 s" in failed.problem.cause
    assert first_failure(leader(10, timeout_factor=4))[0] == 41


def test_a_suspended_worker_and_a_silent_coordinator_are_noticed_even_when_idle():
    checks, failed = first_failure(leader(None), suspended=True)
    assert (checks, failed.problem.node, failed.is_secondary) == (4, "studio", False)
    checks, failed = first_failure(leader(None), renewed=False)
    assert checks == 11
    assert "stopped hearing" in failed.problem.cause


def test_a_long_prompt_on_a_slow_mac_gets_a_long_timeout_and_a_token_a_short_one():
    token, chunk = (
        Step(tokens=((1,),), needs_logits=True),
        Step(tokens=((1,) * 512,), needs_logits=False),
    )
    patience = StepTimeout()
    assert patience.allow_s(chunk) > UNMEASURED_TIMEOUT_S
    patience.observe(token, 0.5)
    assert patience.allow_s(chunk) > 512 * 0.5
    patience.observe(chunk, 40)
    assert patience.allow_s(chunk) > 400
    assert MIN_TIMEOUT_S + patience.allow_s(token) < 15

from thunderloom.deploy.restart_policy import RestartPolicy
from thunderloom.domain.problem import Problem
from thunderloom.protocol.worker import Failed


def after(count, code="worker", is_secondary=False):
    policy = RestartPolicy()
    for _ in range(count):
        policy = policy.after(fault(code, is_secondary), 0, finished_requests=0)
    return policy


def fault(code="worker", is_secondary=False):
    return Failed(
        problem=Problem(code=code, cause="", fix="", node="mini"), is_secondary=is_secondary
    )


def test_restarts_back_off_up_to_half_a_minute():
    waits = [after(count).wait_s(0) for count in (1, 2, 3, 4, 8, 1000)]
    assert waits == [0, 0.5, 1, 2, 30, 30]
    assert after(8).wait_s(20) == 10


def test_a_finished_request_or_a_quiet_period_resets_the_count_of_faults():
    for now_s, finished in ((1, 1), (600, 0)):
        policy = after(6)
        policy = policy.after(fault(), now_s, finished)
        assert (policy.wait_s(now_s), policy.is_crash_looping) == (0, False)


def test_a_mac_is_left_out_only_when_its_own_workers_fail_more_than_one_request_explains():
    assert after(4).unreliable_nodes == {"mini"}
    for policy in (after(3), after(9, "unreachable"), after(9, is_secondary=True)):
        assert not policy.unreliable_nodes


def test_each_stall_doubles_the_timeouts_and_has_the_links_measured_again():
    starts = [after(count, is_secondary=True).start_options for count in (1, 2, 3)]
    assert [options.timeout_scale for options in starts] == [1, 2, 4]
    assert all(options.remeasure_links for options in starts)
    assert not after(1).start_options.remeasure_links

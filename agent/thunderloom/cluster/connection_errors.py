"""The problems and activity events that describe a lost or restored connection to a Mac."""

import time

from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol.route import READ_TIMEOUT_S


def unreachable_problem(name: str) -> Problem:
    return Problem(
        code="unreachable",
        node=name,
        cause=f"{name} cannot be reached.",
        fix="Check that it is awake, runs Thunderloom, is still paired, and that both Macs allow "
        "Thunderloom under Privacy & Security > Local Network.",
    )


def offline_event(name: str, own_name: str, error: ThunderloomError | None) -> ActivityEvent:
    """`error` is None if the other Mac closed the connection cleanly."""
    problem = error.problems[0] if error else unreachable_problem(name)
    if problem.code != "unreachable":
        cause, fix = problem.cause, problem.fix
    elif error and isinstance(error.__cause__, TimeoutError):
        cause = f"{own_name} received nothing from {name} for {READ_TIMEOUT_S:.0f} seconds."
        fix = "Wake it, or check its cable and its network."
    else:
        cause = f"The connection from {own_name} to {name} was closed or broken."
        fix = "If Thunderloom has quit there, open it again. Otherwise check the cable."
    title = f"{name} went offline"
    return ActivityEvent(
        time_s=time.time(), level="warning", title=title, cause=cause, fix=fix, node=name
    )


def online_event(name: str, own_name: str, address: str | None) -> ActivityEvent:
    cause = f"{own_name} reaches {name} again, at {address}."
    return ActivityEvent(time_s=time.time(), title=f"{name} came back", cause=cause, node=name)


def failover_event(name: str, own_name: str, old_address: str, address: str) -> ActivityEvent:
    return ActivityEvent(
        time_s=time.time(),
        level="warning",
        title=f"A path to {name} stopped responding",
        cause=f"{name} stopped answering at {old_address}. {own_name} now uses {address}.",
        fix="Check the cable or the network that the first address is on.",
        node=name,
    )

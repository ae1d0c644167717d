"""The problems and activity events that describe a lost or restored connection to a Mac."""

import time

from thunderloom.domain.activity import Event
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol.route import SILENCE_S


def lost(name: str) -> Problem:
    return Problem(
        code="unreachable",
        node=name,
        cause=f"{name} cannot be reached.",
        fix="Check that it is awake, runs Thunderloom, is still paired, and that both Macs allow "
        "Thunderloom under Privacy & Security > Local Network.",
    )


def went_offline(name: str, own_name: str, error: ThunderloomError | None) -> Event:
    """`error` is None if the other Mac closed the connection cleanly."""
    problem = error.problems[0] if error else lost(name)
    if problem.code != "unreachable":
        cause, fix = problem.cause, problem.fix
    elif error and isinstance(error.__cause__, TimeoutError):
        cause = f"{own_name} received nothing from {name} for {SILENCE_S:.0f} seconds."
        fix = "Wake it, or check its cable and its network."
    else:
        cause = f"The connection from {own_name} to {name} was closed or broken."
        fix = "If Thunderloom has quit there, open it again. Otherwise check the cable."
    title = f"{name} went offline"
    return Event(time_s=time.time(), level="warning", title=title, cause=cause, fix=fix, node=name)


def came_back(name: str, own_name: str, address: str | None) -> Event:
    cause = f"{own_name} reaches {name} again, at {address}."
    return Event(time_s=time.time(), title=f"{name} came back", cause=cause, node=name)


def took_detour(name: str, own_name: str, old_address: str, address: str) -> Event:
    return Event(
        time_s=time.time(),
        level="warning",
        title=f"A path to {name} stopped responding",
        cause=f"{name} stopped answering at {old_address}. {own_name} now uses {address}.",
        fix="Check the cable or the network that the first address is on.",
        node=name,
    )

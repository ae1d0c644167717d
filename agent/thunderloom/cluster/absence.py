"""Why another Mac cannot be reached, in words."""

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
    """With no error, the other end closed the stream in good order."""
    problem = error.problems[0] if error else lost(name)
    if problem.code != "unreachable":
        cause, fix = problem.cause, problem.fix
    elif error and isinstance(error.__cause__, TimeoutError):
        cause = f"{own_name} heard nothing from {name} for {SILENCE_S:.0f} seconds."
        fix = "Wake it, or check its cable and its network."
    else:
        cause = f"The connection from {own_name} to {name} was closed or broken."
        fix = "If Thunderloom has quit there, open it again. Otherwise check the cable."
    title = f"{name} went offline"
    return Event(time_s=time.time(), level="warning", title=title, cause=cause, fix=fix, node=name)


def came_back(name: str, own_name: str, address: str | None) -> Event:
    cause = f"{own_name} reaches {name} again, at {address}."
    return Event(time_s=time.time(), title=f"{name} came back", cause=cause, node=name)


def took_detour(name: str, own_name: str, silent: str, address: str) -> Event:
    return Event(
        time_s=time.time(),
        level="warning",
        title=f"A path to {name} fell silent",
        cause=f"{name} stopped answering at {silent}, so {own_name} now reaches it at {address}.",
        fix="Check the cable or the network that the first address is on.",
        node=name,
    )

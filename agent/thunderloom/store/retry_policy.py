"""Whether a transfer tries again after an error, and when. Pure."""

from typing import NamedTuple

from thunderloom.domain.manifest import is_on_hub
from thunderloom.domain.problem import Problem
from thunderloom.protocol.model_files import TransferRequest

DEPLOYMENT_PATIENCE_S = 30 * 60.0  # six of the Hub's rate limit windows

_MIN_WAIT_S, _MAX_WAIT_S = 1.0, 15.0


class Outage(NamedTuple):
    """A time in which a transfer has received nothing."""

    problem: Problem  # of the latest try
    since_s: float
    received_bytes: int  # before it began


def retry_wait_s(order: TransferRequest, outage: Outage, now_s: float) -> float | None:
    """The wait before the next try, which doubles as an outage lasts. None if there is no next.

    Other transfers wait for ever. A deployment's waits only for the Hub, and only if that has
    answered, so that a Mac with no internet and a recovery from peers both fail at once.
    """
    problem, lasted_s = outage.problem, now_s - outage.since_s
    if problem.code != "unreachable":
        return None
    if order.purpose == "deployment":
        should_pass = problem.retry_after_s is not None or outage.received_bytes
        uses_hub = order.internet and is_on_hub(order.source)
        if not (uses_hub and should_pass and lasted_s < DEPLOYMENT_PATIENCE_S):
            return None
    return max(problem.retry_after_s or 0.0, _MIN_WAIT_S, min(lasted_s, _MAX_WAIT_S))

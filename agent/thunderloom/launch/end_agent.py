"""Ending the agent of a state folder, whoever started it and whichever release it is."""

import asyncio
import signal
from contextlib import suppress

import psutil

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.home import Contact, Home
from thunderloom.protocol.lock_holder import find_agent

DRAIN_TIMEOUT_S = 1800.0  # how long an upgrade waits for running replies
_EXIT_TIMEOUT_S = 30.0


async def end_agent(home: Home, contact: Contact, *, after_replies: bool = False) -> bool:
    """Returns once another agent can start, and says whether one was running.

    It sends SIGTERM, on which every release ends its workers and keeps its deployments for the
    next start. A route would work only within one release.
    """
    process = find_agent(home, contact)
    if process is None:
        return False
    drains = after_replies and contact.drains
    with suppress(psutil.NoSuchProcess):
        process.send_signal(signal.SIGUSR1 if drains else signal.SIGTERM)
    try:
        async with asyncio.timeout(_EXIT_TIMEOUT_S + DRAIN_TIMEOUT_S * drains):
            while find_agent(home, contact):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    except TimeoutError:
        cause = f"The agent that runs from {home.path} (process {contact.pid}) did not stop."
        raise ThunderloomError.of("internal", cause, "End it in Activity Monitor.") from None
    return True

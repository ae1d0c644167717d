"""On macOS, an agent that the app started must end with the app.

It stays in the app's coalition, even in a session of its own. If it outlives the app, the Dock
keeps a ghost of the app, and macOS 27 ends it without warning.
"""

import os
import sys
from contextlib import suppress

import psutil

from thunderloom.protocol.home import Home
from thunderloom.protocol.lock_holder import find_agent

HAS_COALITIONS = sys.platform == "darwin"

_EXIT_TIMEOUT_S = 10.0


def bound_agent(home: Home) -> psutil.Process | None:
    """The running agent, if it must end with this process."""
    contact = home.contact() if HAS_COALITIONS else None
    agent = find_agent(home, contact) if contact else None
    with suppress(psutil.Error):
        return agent if agent and agent.ppid() == os.getpid() else None
    return None


def end_bound_agent(home: Home) -> None:
    """Its workers release their memory, and it keeps its deployments for the next start."""
    if agent := bound_agent(home):
        with suppress(psutil.Error):
            agent.terminate()
            agent.wait(_EXIT_TIMEOUT_S)

"""Triggers macOS's Local Network permission prompt."""

import os
import socket
import sys
from contextlib import suppress

from thunderloom.protocol.home import HOST_VARIABLE

_BONJOUR_GROUP = "224.0.0.251"
_DISCARD_PORT = 9


def raise_local_network_prompt() -> None:
    """Trigger the prompt from the app's process, since the agent, a child, may be unable to.

    Connecting a UDP socket sends nothing, and has no effect once the user has answered.
    """
    if sys.platform == "darwin" and not os.environ.get(HOST_VARIABLE, "").startswith("127."):
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((_BONJOUR_GROUP, _DISCARD_PORT))

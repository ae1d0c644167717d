"""Loaded into an agent: imitates macOS's Local Network privacy until the file ALLOWED exists.

As in Apple's TN3179, whatever is sent beyond loopback fails at once.
"""

import os
import socket
from pathlib import Path

from thunderloom.node.system import Linux, MacOS

_ALLOWED = Path(os.environ["ALLOWED"])


def _gated(call):
    def gated(self, *arguments):
        is_local = self.family == socket.AF_INET and not arguments[-1][0].startswith("127.")
        if is_local and not _ALLOWED.exists():
            raise OSError(65, "No route to host")
        return call(self, *arguments)

    return gated


socket.socket.connect = _gated(socket.socket.connect)
socket.socket.sendto = _gated(socket.socket.sendto)
Linux.denies_local_network = MacOS.denies_local_network
Linux.interface_kinds = lambda _: {name: "ethernet" for _, name in socket.if_nameindex()}

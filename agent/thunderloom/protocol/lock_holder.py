"""Finding the agent process that runs from a state folder, without talking to it."""

import os
from contextlib import suppress

import psutil

from thunderloom.protocol.home import Contact, Home


def find_agent(home: Home, contact: Contact) -> psutil.Process | None:
    """The process that `contact` names, if it still has this folder's lock file open.

    A crashed agent leaves its contact file behind, and the system may have reused its pid.
    """
    lock_file = (home.first_local_node if contact.local_nodes else home).lock_file
    with suppress(psutil.Error, OSError, ValueError):
        process, lock = psutil.Process(contact.pid), lock_file.stat()
        for file in process.open_files():
            with suppress(OSError):
                if os.path.samestat(os.stat(file.path), lock):  # noqa: PTH116
                    return process
    return None

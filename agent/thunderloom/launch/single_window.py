"""Allows only one app for each state folder, so that there is one menu-bar item."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from thunderloom.protocol.home import Home

SHOW_WINDOW_SIGNAL = signal.SIGUSR1


@contextmanager
def first_window(home: Home, *, summon: bool) -> Iterator[bool]:
    """Yields whether this is the only app. If not, `summon` makes the other show its window."""
    home.create()
    path = home.path / "window.lock"  # holds the first app's pid
    lock = FileLock(path, blocking=False, preserve_lock_file=True)
    with suppress(Timeout):
        lock.acquire()
    try:
        if lock.is_locked:
            path.write_text(str(os.getpid()))
        elif summon and (pid := path.read_text()).isdecimal():
            with suppress(OSError):
                os.kill(int(pid), SHOW_WINDOW_SIGNAL)
        yield lock.is_locked
    finally:
        lock.release()

"""One app to a state folder, so that there is one menu-bar item."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import FileLock, Timeout

from thunderloom.protocol.home import Home

SUMMONS = signal.SIGUSR1


@contextmanager
def first_window(home: Home, *, summon: bool) -> Iterator[bool]:
    """Whether no other app runs from `home`. With `summon`, one that does is sent `SUMMONS`."""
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
                os.kill(int(pid), SUMMONS)
        yield lock.is_locked
    finally:
        lock.release()

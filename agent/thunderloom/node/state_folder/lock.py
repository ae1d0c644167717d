"""The lock that allows only one agent for each state folder."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.home import HOME_VARIABLE, Home


@contextmanager
def lock_state_folder(home: Home) -> Iterator[None]:
    """The system drops the lock when its holder dies, so it is never stale."""
    home.create()
    lock = FileLock(home.lock_file, blocking=False, thread_local=False, preserve_lock_file=True)
    try:
        held = lock.acquire()
    except Timeout:
        raise ThunderloomError.of(
            "input",
            f"An agent already runs from {home.path}.",
            f"Use that one, or set {HOME_VARIABLE} to another folder.",
        ) from None
    with held:
        yield

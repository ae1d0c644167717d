"""Keeps the garbage collector away from libraries, whose objects live for ever."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected_imports() -> Iterator[None]:
    """Scanning what is imported here would slow the start and the exit, and delay tokens."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

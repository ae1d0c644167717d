"""Reading lines and catching Ctrl-C without blocking the event loop."""

import asyncio
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from thunderloom.cli.output import notes


async def read_line(prompt: str) -> str | None:
    """Prompt for a line of input. None at the end of the input."""
    if sys.stdin.isatty():
        notes.print(prompt, end="", style="bold")
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[bytes] = asyncio.Queue(1)

    def read() -> None:
        # Unbuffered, so that only one line is consumed.
        with open(0, "rb", buffering=0, closefd=False) as keyboard:
            line = keyboard.readline()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(lines.put_nowait, line)

    threading.Thread(target=read, daemon=True).start()  # an executor's thread would hold up exit
    line = await lines.get()
    return line.decode("utf-8-sig", errors="replace").rstrip("\r\n") if line else None


@contextmanager
def on_interrupt(handler: Callable[[], object]) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    previous = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(handler))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)

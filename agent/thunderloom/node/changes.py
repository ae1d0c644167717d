"""Notifies waiters whenever any of an agent's state changes, and streams snapshots of it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import TypeVar

_PAUSE_S = 0.1  # between snapshots, so that a burst of changes costs one message

T = TypeVar("T")


class ChangeNotifier:
    def __init__(self) -> None:
        self._next = asyncio.Event()

    def notify(self) -> None:
        self._next.set()
        self._next = asyncio.Event()

    async def next(self, timeout_s: float | None = None) -> None:
        """Wait for the next change, or the timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await self._next.wait()

    async def until(self, condition: Callable[[], object], timeout_s: float | None = None) -> bool:
        """Wait until the condition holds. Returns False on timeout."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while not condition():
                    await self._next.wait()
        return bool(condition())

    async def until_other(
        self, take: Callable[[], object], known: object, timeout_s: float | None = None
    ) -> bool:
        """Wait until `take()` differs from `known`. Returns False on timeout."""
        return await self.until(lambda: take() != known, timeout_s)

    async def snapshots(self, take: Callable[[], T]) -> AsyncGenerator[T, None]:
        """Yield the current snapshot, and then each one that differs from the previous."""
        last: list[T] = []
        while True:
            changed, snapshot = self._next, take()
            if [snapshot] != last:
                last = [snapshot]
                yield snapshot
                await asyncio.sleep(_PAUSE_S)
            await changed.wait()

"""Detects that this Mac has slept: the wall clock runs during sleep, and the uptime does not."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from math import inf

from thunderloom.protocol.route import READ_TIMEOUT_S

_TICK_S = 0.5
_SHORTEST_SLEEP_S = 5.0  # larger than an NTP correction
_WAKE_GRACE_S = 20.0  # for Wi-Fi to come back, and dead connections to show themselves


def read_clocks() -> tuple[float, float]:
    return time.time(), time.monotonic()


class SleepDetector:
    """A suspension long enough for the peers to time out also counts as a sleep."""

    def __init__(self, clocks: Callable[[], tuple[float, float]] | None = None) -> None:
        self._clocks = clocks or read_clocks
        self._wall_s, self._uptime_s = self._clocks()
        self._woke_s = -inf
        self._slept_s = 0.0

    @property
    def just_woke(self) -> bool:
        self._check()
        return self._uptime_s - self._woke_s < _WAKE_GRACE_S

    async def wakes(self) -> AsyncIterator[float]:
        """Yield the length of each sleep in seconds, on waking."""
        self._wall_s, self._uptime_s = self._clocks()  # a slow start is no sleep
        while True:
            await asyncio.sleep(_TICK_S)
            self._check()
            if slept_s := self._slept_s:
                self._slept_s = 0.0
                yield slept_s

    def _check(self) -> None:
        wall_s, uptime_s = self._clocks()
        passed_s, awake_s = wall_s - self._wall_s, uptime_s - self._uptime_s
        if passed_s - awake_s > _SHORTEST_SLEEP_S or awake_s > READ_TIMEOUT_S:
            self._slept_s += max(passed_s, awake_s)
            self._woke_s = uptime_s
        self._wall_s, self._uptime_s = wall_s, uptime_s

"""Path failover: finding another address for a Mac well before its connection times out."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.route import KEEP_ALIVE_S

_SILENCE_S = KEEP_ALIVE_S + 0.5


async def find_failover_address(
    received: asyncio.Event, dial_others: Callable[[], Awaitable[str]]
) -> str:
    """Returns another address that answers while the current path is silent.

    Bytes on the current path set `received`. A Mac that was only busy has sent some by the time
    that it answers elsewhere, so it keeps its path.
    """
    while True:
        received.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SILENCE_S):
                await received.wait()
            continue
        with suppress(ThunderloomError):
            address = await dial_others()
            if not received.is_set():
                return address

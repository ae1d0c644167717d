"""Retries of a request that a person is waiting for. A transfer has its own, longer ones."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from thunderloom.domain.problem import ThunderloomError

_PAUSES_S = (0.25, 1.0, 2.0)
_MAX_WAIT_S = 10.0  # a longer wait is reported, so that nothing seems to hang

T = TypeVar("T")


async def with_retries(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat the request after passing trouble, and no sooner than the Hub asks."""
    for pause_s in _PAUSES_S:
        try:
            return await request()
        except ThunderloomError as error:
            wait_s = error.problems[0].retry_after_s
            if wait_s is None or wait_s > _MAX_WAIT_S:
                raise
            await asyncio.sleep(max(wait_s, pause_s))
    return await request()

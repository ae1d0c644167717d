"""Keeps the agent's background tasks running."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

_FIRST_RETRY_S, _LONGEST_RETRY_S = 0.5, 30.0
_log = logging.getLogger(__name__)


async def keep_running(work: Callable[[], Awaitable[object]]) -> None:
    """Run `work` until it returns. If it fails, log that and start it again, with backoff."""
    retry_s = _FIRST_RETRY_S
    while True:
        started_s = time.monotonic()
        try:
            await work()
        except Exception:
            _log.exception("A background task failed, and will be restarted")
        else:
            return
        if time.monotonic() - started_s > _LONGEST_RETRY_S:
            retry_s = _FIRST_RETRY_S
        await asyncio.sleep(retry_s)
        retry_s = min(2 * retry_s, _LONGEST_RETRY_S)

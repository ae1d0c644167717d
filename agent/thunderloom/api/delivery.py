"""Sending a reply over HTTP, with keep-alives while there is nothing to send.

An HTTP status cannot be changed once it is sent. So it is delayed until the model has accepted the
request, or until the client might time out.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from aiohttp import web
from pydantic_core import to_json

from thunderloom.api.dialects.encoder import ReplyEncoder
from thunderloom.api.errors import ApiError, ContextOverflowError, Json
from thunderloom.api.generation import Generation

_FRAMES_A_WRITE = 64
_STREAM_HEADERS = {
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",  # or nginx would hold the events back
}


@dataclass(frozen=True)
class KeepAliveTiming:
    keep_alive_s: float = 2.0  # also how long a stream's status is delayed
    json_status_delay_s: float = 20.0  # longer, since a JSON body cannot report a late error
    unread_timeout_s: float = 60.0  # for a client that has stopped reading


async def send_stream(
    http: web.Request, generation: Generation, encoder: ReplyEncoder, timing: KeepAliveTiming
) -> web.StreamResponse:
    response = web.StreamResponse(headers=_STREAM_HEADERS | {"Content-Type": encoder.CONTENT_TYPE})
    sent_s = 0.0
    unsent: list[bytes] = []

    async def send(frames: Iterable[bytes] = ()) -> None:
        nonlocal sent_s
        data = b"".join(chain(unsent, frames))
        unsent.clear()
        if data:
            await _write(http, response, data, timing)
            sent_s = time.monotonic()

    try:
        event = await generation.next_event(timing.keep_alive_s)
        if event is None and (overflow := await generation.find_overflow()):
            raise overflow
    except ContextOverflowError as error:
        # Codex treats any 400 as fatal, and recognises a context overflow only inside a stream.
        if not http.headers.get("originator", "").lower().startswith("codex"):
            raise
        generation.interrupt(error)
        event = None

    with suppress(ConnectionError):  # the client left
        await response.prepare(http)
        sent_s = time.monotonic() if event else sent_s
        try:
            while True:
                if event:
                    unsent.extend(encoder.add(event))
                if generation.is_finished:
                    await send(encoder.end())
                    break
                # Tokens that arrived together share a write, which is most of their cost.
                if len(unsent) >= _FRAMES_A_WRITE or not generation.has_event:
                    await send()
                # Tokens do not always send bytes, since the parser may hold text back.
                if time.monotonic() >= sent_s + timing.keep_alive_s:
                    why = encoder.explain(generation.waits_for) if generation.waits_for else ()
                    await send(chain(why, encoder.keep_alive()))
                event = await generation.next_event(sent_s + timing.keep_alive_s - time.monotonic())
        except ApiError as error:
            await send(encoder.fail(error))
    return response


async def send_json(
    http: web.Request, generation: Generation, encoder: ReplyEncoder, timing: KeepAliveTiming
) -> web.StreamResponse:
    async def collect() -> Json:
        while not generation.is_finished:
            if event := await generation.next_event(None):
                for _ in encoder.add(event):
                    pass
        return encoder.body()

    async def check() -> None:
        if overflow := await generation.find_overflow():
            raise overflow

    return await send_when_done(http, collect(), timing, check)


async def send_when_done(
    http: web.Request,
    work: Coroutine[Any, Any, Json],
    timing: KeepAliveTiming,
    check: Callable[[], Awaitable[None]] | None = None,
    filler: bytes = b"\n",
) -> web.StreamResponse:
    """Send one JSON body. Leading white space, which JSON allows, serves as the keep-alive.

    `check` has the last chance to raise an error that gets its own status.
    """
    task = asyncio.create_task(work)
    try:
        await asyncio.wait([task], timeout=timing.json_status_delay_s)
        if task.done():
            return web.Response(body=to_json(task.result()), content_type="application/json")
        if check:
            await check()
        response = web.StreamResponse(headers={"Content-Type": "application/json"})
        with suppress(ConnectionError):
            await response.prepare(http)
            while not (await asyncio.wait([task], timeout=timing.keep_alive_s))[0]:
                await response.write(filler)
            try:
                await _write(http, response, to_json(task.result()), timing)
            except ApiError as error:
                # Clients would treat a complete 200 as a success, so the connection is cut instead.
                await response.write(to_json(error.for_client(http.path, http.headers)))
                if http.transport:
                    http.transport.close()
        return response
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


async def _write(
    http: web.Request, response: web.StreamResponse, data: bytes, timing: KeepAliveTiming
) -> None:
    try:
        async with asyncio.timeout(timing.unread_timeout_s):
            await response.write(data)
    except TimeoutError:
        if http.transport:
            http.transport.abort()
        raise ConnectionAbortedError from None

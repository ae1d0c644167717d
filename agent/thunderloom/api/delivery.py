"""Sending a reply over HTTP, with keep-alives while there is nothing to send.

An HTTP status cannot be changed once it is sent. So it is delayed until the model has accepted the
request, or until the client might time out.
"""

import asyncio
import json
import time
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

from aiohttp import web

from thunderloom.api.dialects.encoder import Frames, ReplyEncoder
from thunderloom.api.errors import ApiError, ContextOverflowError
from thunderloom.api.generation import Generation
from thunderloom.domain.problem import Problem

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream; charset=utf-8",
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
    response = web.StreamResponse(headers=_STREAM_HEADERS)
    sent_s = 0.0

    async def send(frames: Frames) -> None:
        nonlocal sent_s
        if data := b"".join(frames):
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
        try:
            while True:
                if event:
                    await send(encoder.add(event))
                if generation.is_finished:
                    await send(encoder.end())
                    break
                # Tokens do not always send bytes, since the parser may hold text back.
                if time.monotonic() >= sent_s + timing.keep_alive_s:
                    await send(chain(_explain(generation.waits_for), encoder.keep_alive()))
                event = await generation.next_event(sent_s + timing.keep_alive_s - time.monotonic())
        except ApiError as error:
            await send(encoder.fail(error))
    return response


async def send_json(
    http: web.Request, generation: Generation, encoder: ReplyEncoder, timing: KeepAliveTiming
) -> web.StreamResponse:
    """Send one JSON body. Leading white space, which JSON allows, serves as the keep-alive."""
    if await _collect(generation, encoder, timing.json_status_delay_s):
        return web.json_response(encoder.body())
    if overflow := await generation.find_overflow():
        raise overflow
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    with suppress(ConnectionError):
        await response.prepare(http)
        try:
            while not await _collect(generation, encoder, timing.keep_alive_s):
                await response.write(b"\n")
            await _write(http, response, json.dumps(encoder.body()).encode(), timing)
        except ApiError as error:
            # Clients would treat a complete 200 as a success, so the connection is cut instead.
            await response.write(json.dumps(error.for_client(http.path, http.headers)).encode())
            if http.transport:
                http.transport.close()
    return response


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


def _explain(problem: Problem | None) -> Frames:
    """A comment, which clients skip, and which a person reading the stream can see."""
    if problem:
        yield f": {' '.join(problem.cause.split())}\n\n".encode()


async def _collect(generation: Generation, encoder: ReplyEncoder, timeout_s: float) -> bool:
    """Feed events to the encoder for up to `timeout_s`. Return whether the reply is complete."""
    deadline_s = time.monotonic() + timeout_s
    while not generation.is_finished and (left_s := deadline_s - time.monotonic()) > 0:
        if event := await generation.next_event(left_s):
            for _ in encoder.add(event):
                pass
    return generation.is_finished

"""How a route's messages are written: a JSON request, and a line of JSON for each response.

An error is a line that starts with `!`.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.route import (
    MAX_MESSAGE_BYTES,
    READ_TIMEOUT_S,
    ErrorResponse,
    In,
    Out,
    Route,
)

_GRACE_S = 0.3


def encode_request(message: In) -> bytes:
    try:
        body = message.model_dump_json().encode()
    except ValueError as error:  # a lone surrogate, from bytes that were not UTF-8
        cause, fix = "The text is not valid Unicode.", "Save or type it as UTF-8."
        raise ThunderloomError.of("input", cause, fix) from error
    if len(body) > MAX_MESSAGE_BYTES:
        cause = f"The request is larger than {MAX_MESSAGE_BYTES >> 20} MB."
        raise ThunderloomError.of("input", cause, "Shorten it.")
    return body


def decode_line(route: Route[In, Out], line: bytes) -> Out:
    if line.startswith(b"!"):
        raise decode_error(line)
    return route.response_adapter.validate_json(line)


def encode_error(error: ThunderloomError) -> bytes:
    return b"!" + ErrorResponse(problems=error.problems).model_dump_json().encode() + b"\n"


def decode_error(line: bytes) -> ThunderloomError:
    return ThunderloomError(*ErrorResponse.model_validate_json(line[1:]).problems)


@asynccontextmanager
async def silence_timeout() -> AsyncIterator[None]:
    """The timeout of a read. A process that was suspended gets a moment to read what has come."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(None) as timeout:
        due = loop.call_later(
            READ_TIMEOUT_S - _GRACE_S, lambda: timeout.reschedule(loop.time() + _GRACE_S)
        )
        try:
            yield
        finally:
            due.cancel()

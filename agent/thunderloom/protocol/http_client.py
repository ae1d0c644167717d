"""The client side of a route: a JSON request body, and a line of JSON for each response.

The server sends blank lines as keep-alives, so every read has the same short timeout. An error is
a line that starts with `!`. A `ByteStream` responds with raw bytes, or with an error status and
such a line.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import cast

import aiohttp
from pydantic import ValidationError

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol.route import (
    MAX_MESSAGE_BYTES,
    READ_TIMEOUT_S,
    ByteStream,
    Call,
    ErrorResponse,
    In,
    Out,
    Route,
)
from thunderloom.protocol.version_check import VersionCheck, VersionMismatchError

_CONNECT_TIMEOUT_S = 4.0
_BUFFER_BYTES = 1 << 20
_MAX_RESPONSE_BYTES = 256 << 20  # a long reply's log-probabilities run to tens of megabytes


def new_session() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(
        total=None, connect=_CONNECT_TIMEOUT_S, sock_read=READ_TIMEOUT_S
    )
    return aiohttp.ClientSession(timeout=timeout, connector=aiohttp.TCPConnector(limit=0))


class HttpEndpoint:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        url: str,
        unreachable: Problem,
        *,
        token: str | None = None,
        tls: ssl.SSLContext | None = None,
        received: asyncio.Event | None = None,
        version_check: VersionCheck | None = None,
    ) -> None:
        """`unreachable` is raised when the server cannot be reached or stops responding.

        `received` is set whenever bytes arrive, even those of a keep-alive.
        """
        self._session = session
        self._url = url
        self._unreachable = unreachable
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._headers |= version_check.headers if version_check else {}
        self._version_check = version_check
        self._tls = tls
        self._received = received or asyncio.Event()

    async def call(self, route: Call[In, Out], message: In) -> Out:
        responses = [response async for response in self.stream(route, message)]
        if not responses:
            raise ThunderloomError(self._unreachable)
        return responses[0]

    async def stream(self, route: Route[In, Out], message: In) -> AsyncGenerator[Out, None]:
        body = _encode(message)
        try:
            if isinstance(route, ByteStream):
                async with self._post(route.path, body, read_bufsize=_BUFFER_BYTES) as response:
                    if not response.ok:
                        raise _parse_error(await response.content.readline())
                    async for chunk in response.content.iter_any():
                        yield cast(Out, chunk)
                return
            async with aclosing(self._lines(route.path, body)) as lines:
                async for line in lines:
                    if line.startswith(b"!"):
                        raise _parse_error(line)
                    yield route.response_adapter.validate_json(line)
        except (aiohttp.ClientError, OSError, ValidationError) as error:
            raise ThunderloomError(self._unreachable) from error

    @asynccontextmanager
    async def _post(
        self, path: str, body: bytes, read_bufsize: int | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with self._session.post(
            self._url + path,
            data=body,
            headers=self._headers,
            ssl=self._tls or True,
            allow_redirects=False,
            read_bufsize=read_bufsize,
        ) as response:
            if self._version_check and (problem := self._version_check.mismatch(response.headers)):
                is_agent = response.ok or await response.content.read(1) == b"!"
                raise (
                    VersionMismatchError(problem)
                    if is_agent
                    else ThunderloomError(self._unreachable)
                )
            yield response

    async def _lines(self, path: str, body: bytes) -> AsyncGenerator[bytes, None]:
        async with self._post(path, body) as response:
            pending = bytearray()
            async for chunk in response.content.iter_any():
                self._received.set()
                pending += chunk
                if len(pending) > _MAX_RESPONSE_BYTES:
                    raise ThunderloomError(self._unreachable)
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in filter(None, lines):
                        yield bytes(line)


def _parse_error(line: bytes) -> ThunderloomError:
    return ThunderloomError(*ErrorResponse.model_validate_json(line[1:]).problems)


def _encode(message: In) -> bytes:
    try:
        body = message.model_dump_json().encode()
    except ValueError as error:  # a lone surrogate, from bytes that were not UTF-8
        cause, fix = "The text is not valid Unicode.", "Save or type it as UTF-8."
        raise ThunderloomError.of("input", cause, fix) from error
    if len(body) > MAX_MESSAGE_BYTES:
        cause = f"The request is larger than {MAX_MESSAGE_BYTES >> 20} MB."
        raise ThunderloomError.of("input", cause, "Shorten it.")
    return body

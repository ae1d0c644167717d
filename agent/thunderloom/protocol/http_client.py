"""The client side of a route, as one HTTP request. `wire` describes the messages.

The server sends blank lines as keep-alives, so every read has the same short timeout. A
`ByteStream` responds with raw bytes, or with an error status and an error's line.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import cast

import aiohttp
from pydantic import ValidationError

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol.multiplex import MULTIPLEX_PATH, MultiplexedEndpoint
from thunderloom.protocol.route import (
    ByteStream,
    Call,
    In,
    Out,
    Route,
)
from thunderloom.protocol.version_check import VersionCheck, VersionMismatchError
from thunderloom.protocol.wire import decode_error, decode_line, encode_request, silence_timeout

_CONNECT_TIMEOUT_S = 4.0
_BUFFER_BYTES = 1 << 20
_MAX_RESPONSE_BYTES = 256 << 20  # a long reply's log-probabilities run to tens of megabytes


def new_session() -> aiohttp.ClientSession:
    timeout = aiohttp.ClientTimeout(total=None, connect=_CONNECT_TIMEOUT_S)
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
        body = encode_request(message)
        try:
            if isinstance(route, ByteStream):
                async with self._post(route.path, body, read_bufsize=_BUFFER_BYTES) as response:
                    if not response.ok:
                        raise decode_error(b"".join([part async for part in _chunks(response)]))
                    async for chunk in _chunks(response):
                        yield cast(Out, chunk)
                return
            async with aclosing(self._lines(route.path, body)) as lines:
                async for line in lines:
                    yield decode_line(route, line)
        except (aiohttp.ClientError, OSError, ValidationError) as error:
            raise ThunderloomError(self._unreachable) from error

    def multiplexed(self) -> MultiplexedEndpoint:
        """The same agent, over one connection that all calls and streams share."""

        async def connect() -> aiohttp.ClientWebSocketResponse:
            return await self._session.ws_connect(
                self._url + MULTIPLEX_PATH,
                headers=self._headers,
                ssl=self._tls or True,
                compress=15,
                max_msg_size=_MAX_RESPONSE_BYTES,
            )

        return MultiplexedEndpoint(connect, self._unreachable)

    @asynccontextmanager
    async def _post(
        self, path: str, body: bytes, read_bufsize: int | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async with silence_timeout():
            response = await self._session.post(
                self._url + path,
                data=body,
                headers=self._headers,
                ssl=self._tls or True,
                allow_redirects=False,
                read_bufsize=read_bufsize,
            )
        async with response:
            if self._version_check and (problem := self._version_check.mismatch(response.headers)):
                is_agent = response.ok or (await anext(_chunks(response), b"")).startswith(b"!")
                raise (
                    VersionMismatchError(problem)
                    if is_agent
                    else ThunderloomError(self._unreachable)
                )
            yield response

    async def _lines(self, path: str, body: bytes) -> AsyncGenerator[bytes, None]:
        async with self._post(path, body) as response:
            pending = bytearray()
            async for chunk in _chunks(response):
                self._received.set()
                pending += chunk
                if len(pending) > _MAX_RESPONSE_BYTES:
                    raise ThunderloomError(self._unreachable)
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in filter(None, lines):
                        yield bytes(line)


async def _chunks(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    while True:
        async with silence_timeout():
            chunk = await response.content.readany()
        if not chunk:
            return
        yield chunk

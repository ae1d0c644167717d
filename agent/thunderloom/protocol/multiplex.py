"""Carries any number of routes' exchanges with a peer over one WebSocket.

A request is `NUMBER PATH JSON`, and a bare number cancels it. A response is `NUMBER LINE`, with a
line as in `wire`, and a bare number ends it. An empty message is a keep-alive, and is echoed.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import aiohttp
from aiohttp import web

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol.route import KEEP_ALIVE_S, READ_TIMEOUT_S, Call, In, Out, Route
from thunderloom.protocol.wire import decode_line, encode_request, silence_timeout

MULTIPLEX_PATH = "/control/1/multiplex"
MAX_UNREAD_BYTES = 2 << 20  # for one exchange, which is then cancelled so that the others go on

Write = Callable[[bytes], Awaitable[None]]
_UNREAD = Problem(code="moved", cause="A stream was not being read.", fix="Ask again.")


@dataclass
class _Exchange:
    lines: asyncio.Queue[bytes | Problem | None] = field(default_factory=asyncio.Queue)
    unread_bytes: int = 0


class MultiplexedEndpoint:
    """It connects when it is first used, and again after a failure."""

    def __init__(
        self,
        connect: Callable[[], Awaitable[aiohttp.ClientWebSocketResponse]],
        unreachable: Problem,
    ) -> None:
        self._connect = connect
        self._unreachable = unreachable
        self._numbers = count()
        self._exchanges: dict[int, _Exchange] = {}
        self._outbox: asyncio.Queue[bytes] = asyncio.Queue()  # at most two for each exchange
        self._task: asyncio.Task[None] | None = None

    async def call(self, route: Call[In, Out], message: In) -> Out:
        async with aclosing(self.stream(route, message)) as responses:
            async for response in responses:
                return response
        raise ThunderloomError(self._unreachable)

    async def stream(self, route: Route[In, Out], message: In) -> AsyncGenerator[Out, None]:
        number, exchange = next(self._numbers), _Exchange()
        self._outbox.put_nowait(
            b"%d %s %s" % (number, route.path.encode(), encode_request(message))
        )
        self._exchanges[number] = exchange
        self._task = self._task or asyncio.create_task(self._run())
        try:
            while (line := await exchange.lines.get()) is not None:
                if isinstance(line, Problem):
                    raise ThunderloomError(line)
                exchange.unread_bytes -= len(line)
                yield decode_line(route, line)
        finally:
            self._cancel(number)

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self._fail_all()

    async def _run(self) -> None:
        with suppress(aiohttp.ClientError, OSError, ExceptionGroup):
            async with silence_timeout():
                socket = await self._connect()
            try:
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._send(socket))
                    await self._receive(socket)
            finally:
                await _drop(socket)
        self._fail_all()

    async def _send(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        while True:
            await socket.send_bytes(await self._outbox.get())

    async def _receive(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        while True:
            async with silence_timeout():
                message = await socket.receive()
            if message.type != aiohttp.WSMsgType.BINARY:
                raise ConnectionResetError
            number, _, line = message.data.partition(b" ")
            if not number:
                self._outbox.put_nowait(b"")
            elif exchange := self._exchanges.get(int(number)):
                exchange.lines.put_nowait(line or None)
                exchange.unread_bytes += len(line)
                if not line:
                    del self._exchanges[int(number)]
                elif exchange.unread_bytes > MAX_UNREAD_BYTES:
                    exchange.lines.put_nowait(_UNREAD)
                    self._cancel(int(number))

    def _cancel(self, number: int) -> None:
        if self._exchanges.pop(number, None):
            self._outbox.put_nowait(b"%d" % number)

    def _fail_all(self) -> None:
        for exchange in self._exchanges.values():
            exchange.lines.put_nowait(self._unreachable)
        self._exchanges, self._outbox, self._task = {}, asyncio.Queue(), None


async def serve_multiplexed(
    socket: web.WebSocketResponse,
    respond: Callable[[str, bytes, Write], Awaitable[None]],
    is_trusted: Callable[[], bool],
) -> None:
    """`respond` takes a path, a request's body, and the function that writes each line."""
    tasks: dict[bytes, asyncio.Task[None]] = {}

    async def write(number: bytes, line: bytes) -> None:
        await socket.send_bytes(b"%s %s" % (number, line))

    async def exchange(number: bytes, path: bytes, body: bytes) -> None:
        with suppress(ConnectionError):
            await respond(path.decode(), body, partial(write, number))
            await socket.send_bytes(number)

    async def keep_alive() -> None:
        with suppress(ConnectionError):
            while is_trusted():  # unpairing ends the connection
                await socket.send_bytes(b"")
                await asyncio.sleep(KEEP_ALIVE_S)
        await socket.close()

    tasks[b""] = asyncio.create_task(keep_alive())
    try:
        while (message := await socket.receive(READ_TIMEOUT_S)).type == aiohttp.WSMsgType.BINARY:
            number, *request = message.data.split(b" ", 2)
            if request and is_trusted():
                tasks[number] = asyncio.create_task(exchange(number, *request))
                tasks[number].add_done_callback(partial(tasks.pop, number))
            elif number and number in tasks:
                tasks[number].cancel()
    except TimeoutError:
        pass
    finally:
        for task in tasks.values():
            task.cancel()
        await asyncio.wait(tasks.values())


async def _drop(socket: aiohttp.ClientWebSocketResponse) -> None:
    """The peer may be gone, so its answer to the close is not awaited."""
    with suppress(TimeoutError):
        async with asyncio.timeout(0.01):
            await socket.close()

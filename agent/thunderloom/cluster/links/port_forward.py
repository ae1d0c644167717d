"""TCP port forwarding: connections to a local port are passed on to another address."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

MAX_CONNECTIONS = 320

_BLOCK_BYTES = 1 << 20
_CONNECT_S = 4.0
_AWAIT_LISTENER_S = 30.0  # as long as MLX itself would keep trying
_RETRY_S = 0.05

OnTlsError = Callable[[ssl.SSLError], None]


@dataclass(frozen=True)
class PortForward:
    address: str  # to listen on
    callers: Collection[str] | None  # the only addresses that may connect
    onward: tuple[str, int]
    single: bool  # for one connection, whose far end may not be listening yet
    tls: ssl.SSLContext | None = None  # with the caller
    onward_tls: ssl.SSLContext | None = None

    def allows(self, address: str) -> bool:
        return self.callers is None or address in self.callers


@asynccontextmanager
async def forward_port(
    forward: PortForward, on_tls_error: OnTlsError = lambda _: None
) -> AsyncIterator[int]:
    """Yield the port. It connects onward only once a caller has, or MLX would count a rank."""
    tasks: set[asyncio.Task[None]] = set()
    limit = 1 if forward.single else MAX_CONNECTIONS

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = writer.get_extra_info("peername")
        if not (caller and forward.allows(caller[0])) or len(tasks) >= limit:
            writer.transport.abort()
            return
        task = asyncio.create_task(_forward(forward, reader, writer, on_tls_error))
        tasks.add(task)
        if forward.single:
            server.close()
        else:
            task.add_done_callback(tasks.discard)

    server = await asyncio.start_server(
        accept,
        forward.address,
        0,
        limit=_BLOCK_BYTES,
        ssl=forward.tls,
        ssl_handshake_timeout=_CONNECT_S if forward.tls else None,
    )
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _forward(
    forward: PortForward,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    on_tls_error: OnTlsError,
) -> None:
    ends = [writer]
    try:
        far_reader, far_writer = await _connect(forward)
        ends.append(far_writer)
        await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))
    except ssl.SSLError as error:
        if error.reason != "APPLICATION_DATA_AFTER_CLOSE_NOTIFY":  # one end closed first
            on_tls_error(error)
    except OSError:  # the caller learns of it as its connection closes
        pass
    finally:
        for end in ends:
            end.transport.abort()


async def _connect(forward: PortForward) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    async with asyncio.timeout(_AWAIT_LISTENER_S if forward.single else _CONNECT_S):
        while True:
            try:
                return await asyncio.open_connection(
                    *forward.onward, limit=_BLOCK_BYTES, ssl=forward.onward_tls
                )
            except ConnectionRefusedError:
                if not forward.single:
                    raise
                await asyncio.sleep(_RETRY_S)


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Closing the writer ends its own reader too, and so the pump in the other direction."""
    with suppress(ConnectionError):
        while block := await reader.read(_BLOCK_BYTES):
            writer.write(block)
            await writer.drain()
    writer.close()
    with suppress(ConnectionError):
        await writer.wait_closed()

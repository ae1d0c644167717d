"""The server side of a route. `http_client` describes the format."""

import asyncio
import logging
import socket
import ssl
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial

from aiohttp import web
from pydantic import ValidationError

from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.multiplex import MULTIPLEX_PATH, Write, serve_multiplexed
from thunderloom.protocol.route import (
    KEEP_ALIVE_S,
    MAX_MESSAGE_BYTES,
    READ_TIMEOUT_S,
    ByteStream,
    Stream,
)
from thunderloom.protocol.route_table import Binding, RouteTable
from thunderloom.protocol.version_check import VersionCheck
from thunderloom.protocol.wire import encode_error

_MAX_PUBLIC_REQUEST_BYTES = 16 << 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    """A listener's routes: those for trusted callers, and those for anyone."""

    trusts: Callable[[web.BaseRequest], bool]
    trusted: RouteTable
    public: RouteTable
    denial: ThunderloomError
    version_check: Callable[[web.BaseRequest], VersionCheck] | None = None


class _LineWriter:
    """Writes a response line by line, deflating it if asked.

    Streams between Macs are repetitive and share a cable with the tensors, so they are deflated.
    aiohttp's own compression would buffer a line until it had more.
    """

    def __init__(self, compressed: bool, headers: dict[str, str]) -> None:
        self._deflate = zlib.compressobj() if compressed else None
        encoding = {"Content-Encoding": "deflate"} if compressed else {}
        self.response = web.StreamResponse(headers=headers | encoding)

    async def write(self, data: bytes, last: bool = False) -> None:
        if self._deflate:
            data = self._deflate.compress(data)
            data += self._deflate.flush(zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH)
        await self.response.write(data)


@asynccontextmanager
async def serve(
    listener: socket.socket, access: Access, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    server = web.Server(partial(_handle, access), handler_cancellation=True, access_log=None)
    runner = web.ServerRunner(server, shutdown_timeout=0.2)
    await runner.setup()
    try:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        yield
    finally:
        await runner.cleanup()


async def _handle(access: Access, request: web.BaseRequest) -> web.StreamResponse:
    check = access.version_check(request) if access.version_check else None
    headers = check.headers if check else {}
    if check and (mismatch := check.mismatch(request.headers)):
        return _refuse(409, ThunderloomError(mismatch), headers)
    public = request.path in access.public.by_path
    if not public and not access.trusts(request):
        return _refuse(403, access.denial, headers)
    if request.path == MULTIPLEX_PATH:
        channel = web.WebSocketResponse(max_msg_size=MAX_MESSAGE_BYTES + 1024)
        await channel.prepare(request)
        await serve_multiplexed(channel, partial(_exchange, access), lambda: access.trusts(request))
        return channel
    binding = (access.public if public else access.trusted).by_path.get(request.path)
    if binding is None or request.method != "POST":
        cause, fix = "The agent has no such route.", "Check the request's path and method."
        return _refuse(404, ThunderloomError.of("input", cause, fix), headers)
    limit = _MAX_PUBLIC_REQUEST_BYTES if public else MAX_MESSAGE_BYTES
    try:
        async with asyncio.timeout(READ_TIMEOUT_S):
            body = await request.clone(client_max_size=limit).read()
        message = binding.route.request_type.model_validate_json(body or b"{}")
    except (web.HTTPRequestEntityTooLarge, TimeoutError):
        cause = f"The request is larger than {limit:,} bytes, or came too slowly."
        return _refuse(413, ThunderloomError.of("input", cause, "Shorten it."), headers)
    except ValidationError as error:
        return _refuse(400, ThunderloomError.invalid(error), headers)
    except ThunderloomError as error:
        return _refuse(400, error, headers)

    if isinstance(binding.route, ByteStream):
        return await _send_bytes(binding, message, request, access, headers)
    lines = _LineWriter(request.secure and isinstance(binding.route, Stream), headers)
    try:
        await lines.response.prepare(request)
    except ConnectionError:  # the caller has disconnected
        return lines.response
    responding = asyncio.create_task(_respond(binding, message, lines.write))
    try:
        # Trust is checked for as long as a stream lasts, so that unpairing ends it.
        with suppress(ConnectionError):
            while (await asyncio.wait([responding], timeout=KEEP_ALIVE_S))[1]:
                if not public and not access.trusts(request):
                    await lines.write(encode_error(access.denial))
                    break
                await lines.write(b"\n")
    finally:
        responding.cancel()
        await asyncio.wait([responding])
    with suppress(ConnectionError):
        await lines.write(b"", last=True)
    return lines.response


async def _send_bytes(
    binding: Binding,
    message: object,
    request: web.BaseRequest,
    access: Access,
    headers: dict[str, str],
) -> web.StreamResponse:
    """Raw bytes are never deflated. After the first, an error can only truncate the response."""
    response = web.StreamResponse(headers=headers)
    try:
        async with aclosing(binding.handler(message)) as chunks:
            async for chunk in chunks:
                if not access.trusts(request):
                    raise access.denial
                await response.prepare(request)
                await response.write(chunk)
    except ThunderloomError as error:
        if not response.prepared:
            return _refuse(400, error, headers)
    except ConnectionError:
        pass  # the caller disconnected
    return response


async def _exchange(access: Access, path: str, body: bytes, write: Write) -> None:
    try:
        binding = access.trusted.by_path[path]
        message = binding.route.request_type.model_validate_json(body)
    except (KeyError, ValidationError, ThunderloomError):
        cause, fix = "The agent cannot read this request.", "Check its path and its body."
        await write(encode_error(ThunderloomError.of("input", cause, fix)))
    else:
        await _respond(binding, message, write)


async def _respond(binding: Binding, message: object, write: Write) -> None:
    with suppress(ConnectionError):  # the caller disconnected
        try:
            async with aclosing(binding.handler(message)) as results:
                async for result in results:
                    await write(binding.route.response_adapter.dump_json(result) + b"\n")
        except ThunderloomError as error:
            await write(encode_error(error))
        except ConnectionError:
            raise
        except Exception as error:
            _log.exception("%s failed", binding.route.name)
            await write(encode_error(ThunderloomError.unexpected(error)))


def _refuse(status: int, error: ThunderloomError, headers: dict[str, str]) -> web.Response:
    return web.Response(status=status, body=encode_error(error), headers=headers)

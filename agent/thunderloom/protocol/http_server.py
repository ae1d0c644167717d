"""The answering end of a route. `http_client` describes the format."""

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
from thunderloom.protocol.route import (
    KEEP_ALIVE_S,
    MAX_MESSAGE_BYTES,
    SILENCE_S,
    Bytes,
    Refusal,
    Stream,
)
from thunderloom.protocol.route_table import Binding, RouteTable
from thunderloom.protocol.version_check import VersionCheck

MAX_STRANGER_BYTES = 16 << 10

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    """What trusted callers may use, and what anyone may."""

    trusts: Callable[[web.BaseRequest], bool]
    trusted: RouteTable
    public: RouteTable
    denial: ThunderloomError
    version_check: Callable[[web.BaseRequest], VersionCheck] | None = None


class _Lines:
    """Streams between Macs are deflated: they repeat themselves, on the tensors' own cable.

    aiohttp's own compression would hold a line back until it had more.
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
    binding = (access.public if public else access.trusted).by_path.get(request.path)
    if binding is None or request.method != "POST":
        cause, fix = "The agent has no such route.", "Check the request's path and method."
        return _refuse(404, ThunderloomError.of("input", cause, fix), headers)
    limit = MAX_STRANGER_BYTES if public else MAX_MESSAGE_BYTES
    try:
        async with asyncio.timeout(SILENCE_S):
            body = await request.clone(client_max_size=limit).read()
        message = binding.route.takes.model_validate_json(body or b"{}")
    except (web.HTTPRequestEntityTooLarge, TimeoutError):
        cause = f"The request is larger than {limit:,} bytes, or came too slowly."
        return _refuse(413, ThunderloomError.of("input", cause, "Shorten it."), headers)
    except ValidationError as error:
        return _refuse(400, ThunderloomError.invalid(error), headers)
    except ThunderloomError as error:
        return _refuse(400, error, headers)

    if isinstance(binding.route, Bytes):
        return await _send_bytes(binding, message, request, access, headers)
    lines = _Lines(request.secure and isinstance(binding.route, Stream), headers)
    try:
        await lines.response.prepare(request)
    except ConnectionError:  # the caller has left already
        return lines.response
    answering = asyncio.create_task(_answer(binding, message, lines))
    try:
        # Trust is checked for as long as a stream lasts, so that unpairing ends it.
        with suppress(ConnectionError):
            while (await asyncio.wait([answering], timeout=KEEP_ALIVE_S))[1]:
                if not public and not access.trusts(request):
                    await lines.write(_error_line(access.denial))
                    break
                await lines.write(b"\n")
    finally:
        answering.cancel()
        await asyncio.wait([answering])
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
    """Never deflated. After the first byte, an error can only end the answer early."""
    response = web.StreamResponse(headers=headers)
    try:
        async with aclosing(binding.answers(message)) as chunks:
            async for chunk in chunks:
                if not access.trusts(request):
                    raise access.denial
                await response.prepare(request)
                await response.write(chunk)
    except ThunderloomError as error:
        if not response.prepared:
            return _refuse(400, error, headers)
    except ConnectionError:
        pass  # the caller left
    return response


async def _answer(binding: Binding, message: object, lines: _Lines) -> None:
    with suppress(ConnectionError):  # the caller left
        try:
            async with aclosing(binding.answers(message)) as answers:
                async for answer in answers:
                    await lines.write(binding.route.answer.dump_json(answer) + b"\n")
        except ThunderloomError as error:
            await lines.write(_error_line(error))
        except ConnectionError:
            raise
        except Exception as error:
            _log.exception("%s failed", binding.route.name)
            await lines.write(_error_line(ThunderloomError.unexpected(error)))


def _refuse(status: int, error: ThunderloomError, headers: dict[str, str]) -> web.Response:
    return web.Response(status=status, body=_error_line(error), headers=headers)


def _error_line(error: ThunderloomError) -> bytes:
    return b"!" + Refusal(problems=error.problems).model_dump_json().encode() + b"\n"

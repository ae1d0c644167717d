"""The API inside an agent: its stored settings, and the listener that follows them."""

import asyncio
import os
import socket
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack
from typing import Literal

from thunderloom.api.server import ApiServer
from thunderloom.domain.api import ApiExposure, ApiSettings, ApiState
from thunderloom.domain.base import Frozen
from thunderloom.domain.node import Interface
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol.home import Home
from thunderloom.protocol.route import Endpoint
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

_LOOPBACK, _EVERYWHERE = "127.0.0.1", "0.0.0.0"
_SEND_BUFFER_BYTES = 128 << 10  # so that a client that has stopped reading soon pauses its reply


@stored_as("api.json")
class _Stored(Frozen):
    version: Literal[1] = 1
    settings: ApiSettings = ApiSettings()


class ApiService:
    def __init__(
        self,
        home: Home,
        host: str | None,
        interfaces: Callable[[], Sequence[Interface]],
        agent: Endpoint,
        on_change: Callable[[], None],
    ) -> None:
        """If `host` is given, serving on the network binds only that address and loopback."""
        self._path = home.settings_folder / "api.json"
        self._host = host
        self._interfaces = interfaces
        self._on_change = on_change
        self._stored = (read_stored(self._path, _Stored) or _Stored()).settings
        self._leases: dict[object, ApiSettings] = {}  # the latest overrides the stored settings
        self._settings = self._stored  # in force
        self._server = ApiServer(agent, lambda: self._settings)
        self._listening = AsyncExitStack()
        self._changing = asyncio.Lock()
        self._port: int | None = None  # while it listens
        self._problem: Problem | None = None
        self._is_closed = False

    @property
    def keep_alive_s(self) -> float:
        """How long an idle model that was loaded on demand stays. Negative: indefinitely."""
        return -1 if self._settings.idle_unload_s is None else self._settings.idle_unload_s

    @property
    def exposure(self) -> ApiExposure | None:
        if self._port is None:
            return None
        return ApiExposure(
            port=self._port,
            on_network=self._settings.on_network,
            needs_key=self._settings.key is not None,
            is_temporary=_address(self._settings) != _address(self._stored),
        )

    def state(self) -> ApiState:
        hosts = [_LOOPBACK] if self._port else []
        if self._port and self._settings.on_network:
            hosts += [interface.address for interface in self._interfaces()]
        urls = tuple(f"http://{host}:{self._port}" for host in dict.fromkeys(hosts))
        recent = self._server.log.recent()
        return ApiState(settings=self._settings, urls=urls, problem=self._problem, recent=recent)

    async def start(self) -> None:
        async with self._changing:
            await self._follow_settings()

    async def configure(self, settings: ApiSettings) -> ApiState:
        """Only what differs from the settings in force is stored, so a lease's are never kept."""
        async with self._changing:
            changes = {
                key: value for key, value in settings if getattr(self._settings, key) != value
            }
            self._store(changes)
            self._leases = {key: _changed(each, changes) for key, each in self._leases.items()}
            await self._follow_settings()
        return self.state()

    async def lease(self, settings: ApiSettings) -> AsyncGenerator[ApiState, None]:
        """Use these settings for as long as the stream is open. Only the port and key are kept."""
        lease = object()
        try:
            async with self._changing:
                self._leases[lease] = settings
                await self._follow_settings()
                if self._problem:
                    raise ThunderloomError(self._problem)
                self._store({"port": settings.port or self._stored.port, "key": settings.key})
            yield self.state()
            await asyncio.Future()
        finally:
            self._leases.pop(lease, None)
            await asyncio.shield(self.start())

    async def close(self) -> None:
        self._is_closed = True
        await self._stop_listening()

    def _store(self, changes: dict[str, object]) -> None:
        settings = _changed(self._stored, changes)
        if settings != self._stored:
            write_stored(self._path, _Stored(settings=settings))
            self._stored = settings

    async def _follow_settings(self) -> None:
        """Replies in progress continue, unless the address changes."""
        settings = next(reversed(self._leases.values()), self._stored)
        if _address(settings) != _address(self._settings):
            await self._stop_listening()
        self._settings = settings
        await self._listen()
        self._on_change()

    async def _stop_listening(self) -> None:
        self._port = None
        await self._listening.aclose()

    async def _listen(self) -> None:
        self._problem = None
        if self._port or self._is_closed or not self._settings.enabled:
            return
        port = self._settings.port
        async with AsyncExitStack() as stack:
            listeners = []
            try:
                for host in self._hosts():
                    listeners.append(stack.enter_context(socket.create_server((host, port))))
                    listeners[-1].setsockopt(
                        socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES
                    )
                    port = listeners[0].getsockname()[1]
            except OSError as error:
                reason = os.strerror(error.errno) if error.errno else error
                cause = f"The API cannot listen on port {port}: {reason}."
                fix = "Choose another port, or end the program that has this one."
                self._problem = Problem(code="input", cause=cause, fix=fix, field="port")
                return
            await stack.enter_async_context(self._server.serving(listeners))
            self._listening, self._port = stack.pop_all(), port

    def _hosts(self) -> set[str]:
        if not self._settings.on_network:
            return {_LOOPBACK}
        return {_LOOPBACK, self._host} if self._host else {_EVERYWHERE}


def _changed(settings: ApiSettings, changes: dict[str, object]) -> ApiSettings:
    """Without a key, the API leaves the network."""
    changed = settings.model_copy(update=changes)
    return changed.model_copy(update={"on_network": changed.on_network and bool(changed.key)})


def _address(settings: ApiSettings) -> tuple[bool, int, bool]:
    return settings.enabled, settings.port, settings.on_network

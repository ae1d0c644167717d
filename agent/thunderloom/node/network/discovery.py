"""Bonjour: advertising this agent and finding others, on every interface or on one address."""

import asyncio
import re
from collections.abc import Callable, Sequence

from zeroconf import InterfaceChoice, IPVersion, ServiceInfo, ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from thunderloom.domain.node import NearbyNode
from thunderloom.domain.problem import Problem

SERVICE = "_thunderloom._tcp.local."
MAX_FOUND = 128

_INSTANCE = re.compile(rf"([0-9a-f]{{32}})\.{re.escape(SERVICE)}")
_RESOLVE_MS = 3000


class Discovery:
    def __init__(self, own_id: str, host: str | None, on_change: Callable[[], None]) -> None:
        self.found: dict[str, NearbyNode] = {}
        self.problem: Problem | None = None
        self._own_id = own_id
        self._host = host
        self._on_change = on_change
        self._zeroconf: AsyncZeroconf | None = None
        self._browser: AsyncServiceBrowser | None = None
        self._resolving: dict[str, asyncio.Task[None]] = {}

    async def advertise(self, name: str, addresses: Sequence[str], port: int) -> None:
        """Call again after a change of address or a sleep. A failure becomes `problem`."""
        info = ServiceInfo(
            SERVICE,
            f"{self._own_id}.{SERVICE}",
            port=port,
            parsed_addresses=list(addresses),
            properties={"name": name},
            server=f"thunderloom-{self._own_id}.local.",  # macOS would rename the Mac in a clash
        )
        try:
            if self._zeroconf is None:
                await self._start(info)
            else:
                await self._zeroconf.async_update_interfaces()
                await self._zeroconf.async_update_service(info)
                await self._browse(self._zeroconf)
            self.problem = None
        except (OSError, RuntimeError) as error:
            cause = f"Bonjour is not working on {name}: {error}."
            self.problem = Problem(code="unreachable", cause=cause, fix="Add Macs by address.")
        self._on_change()

    async def close(self) -> None:
        for task in self._resolving.values():
            task.cancel()
        if self._browser:
            await self._browser.async_cancel()
        if self._zeroconf:
            await self._zeroconf.async_close()

    async def _start(self, info: ServiceInfo) -> None:
        interfaces = [self._host] if self._host else InterfaceChoice.All
        self._zeroconf = AsyncZeroconf(interfaces=interfaces, ip_version=IPVersion.V4Only)
        await self._browse(self._zeroconf)
        # The name holds a hash of our key, so there is no need to spend a second probing for it.
        await self._zeroconf.async_register_service(info, cooperating_responders=True)

    async def _browse(self, zeroconf: AsyncZeroconf) -> None:
        """Replace the browser: a new one queries at once, an old one only when records expire."""
        earlier = self._browser
        self._browser = AsyncServiceBrowser(zeroconf.zeroconf, SERVICE, [self._on_service_change])
        if earlier:
            await earlier.async_cancel()

    def _on_service_change(
        self, zeroconf: Zeroconf, service_type: str, name: str, state_change: ServiceStateChange
    ) -> None:
        match = _INSTANCE.fullmatch(name)
        if not match or (key := match[1]) == self._own_id:
            return
        if earlier := self._resolving.pop(key, None):
            earlier.cancel()
        if state_change is ServiceStateChange.Removed:
            self.found.pop(key, None)
            self._on_change()
        elif len(self._resolving) < MAX_FOUND:
            self._resolving[key] = asyncio.create_task(self._resolve(zeroconf, name, key))

    async def _resolve(self, zeroconf: Zeroconf, name: str, key: str) -> None:
        info = AsyncServiceInfo(SERVICE, name)
        if await info.async_request(zeroconf, _RESOLVE_MS):
            hosts = info.parsed_addresses(IPVersion.V4Only)
            hosts.sort(key=lambda host: (host.startswith("169.254."), host))
            self.found[key] = NearbyNode(
                id=key,
                name=(info.properties.get(b"name") or b"").decode(errors="replace"),
                addresses=tuple(f"{host}:{info.port}" for host in hosts[:32]),
            )
            self._on_change()

"""Advertises this Mac's addresses, again when they or the permission change or the Mac wakes."""

import asyncio
import time
from collections.abc import Callable
from datetime import timedelta

from thunderloom.cluster.peers import Peers
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.node import Interface
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.machine import Machine
from thunderloom.node.network.discovery import Discovery
from thunderloom.node.pairing.roster import Roster
from thunderloom.node.sleep import SleepDetector

_RETRY_S = 3.0
_ALONE_RETRY_S = 30.0  # zeroconf only logs a failed send, and stops querying after 14 s


class Advertiser:
    def __init__(
        self,
        machine: Machine,
        port: int,
        roster: Roster,
        discovery: Discovery,
        peers: Peers,
        changes: ChangeNotifier,
        record_event: Callable[[ActivityEvent], None],
    ) -> None:
        self._machine = machine
        self._port = port
        self._roster = roster
        self._discovery = discovery
        self._peers = peers
        self._changes = changes
        self._record_event = record_event
        self._advertising = asyncio.Lock()

    @property
    def addresses(self) -> tuple[str, ...]:
        hosts = [interface.address for interface in self._machine.interfaces]
        hosts.sort(key=lambda host: host.startswith("169.254."))  # these change with the cables
        return tuple(f"{host}:{self._port}" for host in hosts[:32])

    def update_own_entry(self) -> None:
        """Bring this Mac's own roster entry up to date."""
        earlier = self._roster.own.addresses
        self._roster.note(self._roster.own_id, self._machine.name, self.addresses)
        if self._roster.peers and earlier and set(earlier) != set(self.addresses):
            now = ", ".join(self.addresses) or "no address"
            self._record("changed address", f"is now at {now}, and was at {', '.join(earlier)}.")

    async def follow_addresses(self) -> None:
        while True:
            interfaces, was_denied = self._machine.interfaces, self._machine.local_network_denied
            self.update_own_entry()
            await self._advertise()
            if await self._await_change(interfaces, was_denied):
                now = {item.address for item in self._machine.interfaces}
                self._peers.reconnect([i.network for i in interfaces if i.address not in now])

    async def follow_sleep(self, detector: SleepDetector) -> None:
        async for slept_s in detector.wakes():
            duration = timedelta(seconds=round(slept_s))
            self._record("woke from sleep", f"was asleep or suspended for {duration}.")
            self._peers.reconnect()
            await self._advertise()

    async def _await_change(self, interfaces: tuple[Interface, ...], denied: bool | None) -> bool:
        """Wait for other addresses or another Local Network permission. False: time to retry."""
        machine, hosts = self._machine, [item.address for item in interfaces]

        def has_changed() -> bool:
            now = [item.address for item in machine.interfaces]
            return (now, machine.local_network_denied) != (hosts, denied)

        timeout_s = _RETRY_S if self._discovery.problem else _ALONE_RETRY_S
        while not await self._changes.until(has_changed, timeout_s):
            if self._discovery.problem or not self._discovery.found:
                return False
        return True

    async def _advertise(self) -> None:
        async with self._advertising:
            hosts = [interface.address for interface in self._machine.interfaces]
            await self._discovery.advertise(self._machine.name, hosts, self._port)

    def _record(self, title: str, cause: str) -> None:
        name = self._roster.names()[self._roster.own_id]
        title, cause = f"{name} {title}", f"{name} {cause}"
        self._record_event(ActivityEvent(time_s=time.time(), title=title, cause=cause, node=name))

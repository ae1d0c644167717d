"""The persistent connection to one paired Mac: direct if possible, and otherwise relayed."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from itertools import pairwise

import aiohttp

from thunderloom.cluster import connection_errors
from thunderloom.cluster.links.relays import open_relays
from thunderloom.cluster.path_failover import find_failover_address
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.node import Versions, clean_name
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.network.address import clean_address, first_to_answer
from thunderloom.node.network.discovery import Discovery
from thunderloom.node.pairing.roster import Roster
from thunderloom.node.sleep import SleepDetector
from thunderloom.planner.network.paths import shortest_route
from thunderloom.protocol.http_client import HttpEndpoint
from thunderloom.protocol.multiplex import MultiplexedEndpoint
from thunderloom.protocol.peer import (
    PING,
    REPORTS,
    UPDATE_ADDRESSES,
    AddressUpdate,
    Leg,
    PeerReport,
)
from thunderloom.protocol.route import Empty, Endpoint
from thunderloom.protocol.version_check import VersionCheck, VersionMismatchError

MIN_RETRY_S, MAX_RETRY_S = 0.1, 5.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConnectionContext:
    """What all of an agent's connections share."""

    roster: Roster
    versions: Versions
    discovery: Discovery
    session: aiohttp.ClientSession
    changes: ChangeNotifier
    neighbours: Callable[[], Mapping[str, Mapping[str, str]]]  # each online node's neighbours
    endpoint: Callable[[str], Endpoint]
    sleep: SleepDetector
    record_event: Callable[[ActivityEvent], None]


class PeerConnection:
    """Reads the Mac's stream of reports, and reconnects with backoff when that ends."""

    def __init__(
        self, peer_id: str, new_tls: Callable[[], ssl.SSLContext], context: ConnectionContext
    ) -> None:
        self.address: str | None = None  # None while it is offline
        self.is_relayed = False  # if so, `address` is that of the first relay
        self.report: PeerReport | None = None  # its latest, kept while it is offline
        self.offline_reason = "Connecting…"
        self.version_mismatch: Problem | None = None  # if that is why it is offline
        self._peer_id = peer_id
        self._new_tls = new_tls
        self._tls = new_tls()
        self._context = context
        self._attempt: asyncio.Task[None] | None = None
        self._multiplexed: tuple[str, MultiplexedEndpoint] | None = None  # with its address
        self._recorded_offline = False  # the last event about it says that it went offline

    @property
    def direct_address(self) -> str | None:
        """The Mac's own address, even if it is reached through a relay."""
        if self.address and self.is_relayed and self.report:
            return next(iter(self.report.addresses), None)
        return self.address

    def endpoint_at(self, address: str, received: asyncio.Event | None = None) -> HttpEndpoint:
        """The Mac's certificate is pinned, so a relay on the way sees only ciphertext."""
        name, own_name = self._names()
        return HttpEndpoint(
            self._context.session,
            f"https://{address}",
            connection_errors.unreachable_problem(name),
            tls=self._tls,
            received=received,
            version_check=VersionCheck(self._context.versions, own_name, name),
        )

    def multiplexed_at(self, address: str) -> Endpoint:
        if self._multiplexed is None or self._multiplexed[0] != address:
            self._close_multiplexed()
            self._multiplexed = address, self.endpoint_at(address).multiplexed()
        return self._multiplexed[1]

    async def run(self) -> None:
        while True:
            self._attempt = asyncio.create_task(self._retry())
            try:
                await asyncio.wait([self._attempt])
            finally:
                self._attempt.cancel()
                self._close_multiplexed()
            if not self._attempt.cancelled():
                self._attempt.result()

    def reconnect(self) -> None:
        """Reconnect now. The Mac counts as online unless that fails."""
        self._tls = self._new_tls()  # a new context bypasses pooled sockets, which may be dead
        if self._attempt:
            self._attempt.cancel()

    async def _retry(self) -> None:
        retry_s = MIN_RETRY_S
        while True:
            tried, failure = self._dial_inputs(), None
            try:
                await self._connect()
            except ThunderloomError as error:
                failure = error
            except Exception as error:  # one Mac's report must not end another's agent
                _log.exception("A connection failed")
                failure = ThunderloomError.unexpected(error)
            retry_s = MIN_RETRY_S if self.address else min(2 * retry_s, MAX_RETRY_S)
            self._go_offline(failure)
            await self._wait_before_retry(tried, retry_s)

    def _go_offline(self, failure: ThunderloomError | None) -> None:
        context, names = self._context, self._names()
        problem = (
            failure.problems[0] if failure else connection_errors.unreachable_problem(names[0])
        )
        # Just after this Mac has slept, the other one is not to blame.
        if self.address and self._peer_id in context.roster.peers and not context.sleep.just_woke:
            self._recorded_offline = True
            context.record_event(connection_errors.offline_event(*names, failure))
        self._close_multiplexed()
        self.address, self.offline_reason = None, str(problem)
        self.version_mismatch = problem if isinstance(failure, VersionMismatchError) else None
        context.changes.notify()

    async def _connect(self) -> None:
        # A relay stays open after a direct path appears, for the streams that still use it.
        async with AsyncExitStack() as relays:
            try:
                address = await self._dial()
            except ThunderloomError:
                if not (relay_address := await self._open_relays(relays)):
                    raise
                address = await self._listen_until_direct(relay_address)
            while new_address := await self._listen_until_failover(address):
                self._context.record_event(
                    connection_errors.failover_event(*self._names(), address, new_address)
                )
                address = new_address
                self._close_multiplexed()

    async def _dial(self) -> str:
        return await first_to_answer(self._addresses(), self._ping)

    async def _ping(self, address: str) -> None:
        await self.endpoint_at(clean_address(address)).call(PING, Empty())

    async def _open_relays(self, relays: AsyncExitStack) -> str | None:
        own, neighbours = self._context.roster.own_id, self._context.neighbours()
        if not (via := shortest_route(neighbours, own, self._peer_id)):
            return None
        legs = [
            Leg(source=source, target=target, address=neighbours[source][target].rpartition(":")[0])
            for source, target in pairwise((own, *via, self._peer_id))
        ]
        port = int(neighbours[via[-1]][self._peer_id].rpartition(":")[2])
        with suppress(ThunderloomError):
            opening = open_relays(self._context.endpoint, legs, port, single=False)
            relay_address = await relays.enter_async_context(opening)
            await self._ping(relay_address)
            return relay_address
        return None

    async def _listen_until_direct(self, relay_address: str) -> str:
        with suppress(ThunderloomError):  # it may have accepted this Mac's certificate just now
            return await self._dial()
        listening = self._listen(relay_address, is_relayed=True)
        if address := await _first_of(listening, self._dial_until_answered()):
            return address
        raise ThunderloomError(connection_errors.unreachable_problem(self._names()[0]))

    async def _listen_until_failover(self, address: str) -> str | None:
        async def dial_others() -> str:
            return await first_to_answer(set(self._addresses()) - {address}, self._ping)

        received = asyncio.Event()
        listening = self._listen(address, is_relayed=False, received=received)
        return await _first_of(listening, find_failover_address(received, dial_others))

    async def _dial_until_answered(self) -> str:
        while True:
            await self._wait_before_retry(self._dial_inputs(), MAX_RETRY_S)
            with suppress(ThunderloomError):
                return await self._dial()

    async def _listen(
        self, address: str, is_relayed: bool, received: asyncio.Event | None = None
    ) -> None:
        roster = self._context.roster
        async with aclosing(
            self.endpoint_at(address, received).stream(REPORTS, Empty())
        ) as reports:
            async for report in reports:
                if self._peer_id not in roster.peers:
                    return
                self.address, self.is_relayed, self.report = address, is_relayed, report
                self.version_mismatch = None
                roster.merge(report.roster)
                roster.note(self._peer_id, clean_name(report.node.name), report.addresses)
                if self._recorded_offline:
                    self._recorded_offline = False
                    self._context.record_event(
                        connection_errors.online_event(*self._names(), self.direct_address)
                    )
                self._context.changes.notify()
                await self._update_own_addresses(address, report)

    async def _update_own_addresses(self, address: str, report: PeerReport) -> None:
        """Send this Mac's addresses if the peer has stale ones, since Bonjour may not reach it."""
        own_id, own = self._context.roster.own_id, self._context.roster.own
        known = {entry.certificate: entry.addresses for entry in report.roster}
        if not set(known.get(own.certificate, own.addresses)).issuperset(own.addresses):
            with suppress(ThunderloomError):
                await self.endpoint_at(address).call(
                    UPDATE_ADDRESSES, AddressUpdate(id=own_id, addresses=own.addresses)
                )

    def _close_multiplexed(self) -> None:
        if self._multiplexed:
            self._multiplexed[1].close()
        self._multiplexed = None

    def _names(self) -> tuple[str, str]:
        names = self._context.roster.names()
        return names.get(self._peer_id, "An unpaired Mac"), names[self._context.roster.own_id]

    async def _wait_before_retry(self, tried: object, timeout_s: float) -> None:
        await self._context.changes.until(lambda: self._dial_inputs() != tried, timeout_s)

    def _dial_inputs(self) -> object:
        """What a connection attempt depends on. When this changes, the backoff is cut short."""
        route = shortest_route(
            self._context.neighbours(), self._context.roster.own_id, self._peer_id
        )
        return self._addresses(), route

    def _addresses(self) -> tuple[str, ...]:
        found = self._context.discovery.found.get(self._peer_id)
        entry = self._context.roster.peers.get(self._peer_id)
        return (found.addresses if found else ()) + (entry.addresses if entry else ())


async def _first_of(*coroutines: Coroutine[None, None, str | None]) -> str | None:
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()

"""The standing connection to one paired Mac: direct if it can be, and otherwise through others."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import dataclass
from itertools import pairwise

import aiohttp

from thunderloom.cluster import absence
from thunderloom.cluster.detour import find_detour
from thunderloom.domain.activity import Event
from thunderloom.domain.node import Versions, clean_name
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.address import clean_address, first_to_answer
from thunderloom.node.changes import Changes
from thunderloom.node.discovery import Discovery
from thunderloom.node.relays import relayed
from thunderloom.node.roster import Roster
from thunderloom.node.sleep import SleepWatch
from thunderloom.planner.paths import shortest_route
from thunderloom.protocol.http_client import HttpEndpoint
from thunderloom.protocol.peer import PING, REPORTS, Leg, Report
from thunderloom.protocol.presence import MOVED, Whereabouts
from thunderloom.protocol.route import Empty, Endpoint
from thunderloom.protocol.version_check import VersionCheck, VersionMismatchError

FIRST_RETRY_S, LAST_RETRY_S = 0.1, 5.0

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Surroundings:
    """What all of an agent's connections share."""

    roster: Roster
    versions: Versions
    discovery: Discovery
    session: aiohttp.ClientSession
    changes: Changes
    reach: Callable[[], Mapping[str, Mapping[str, str]]]  # each online node's neighbours
    endpoint: Callable[[str], Endpoint]
    sleep: SleepWatch
    note: Callable[[Event], None]


class Connection:
    def __init__(
        self, key: str, new_tls: Callable[[], ssl.SSLContext], around: Surroundings
    ) -> None:
        self.address: str | None = None  # while it is online
        self.is_relayed = False  # then that address is the first relay's
        self.report: Report | None = None  # its latest, which outlasts the connection
        self.offline_reason = "Connecting…"
        self.version_mismatch: Problem | None = None  # if that is why it is offline
        self._key = key
        self._new_tls = new_tls
        self._tls = new_tls()
        self._around = around
        self._attempt: asyncio.Task[None] | None = None
        self._is_missed = False  # the journal has it as offline

    @property
    def own_address(self) -> str | None:
        if self.address and self.is_relayed and self.report:
            return next(iter(self.report.addresses), None)
        return self.address

    def at(self, address: str, heard: asyncio.Event | None = None) -> Endpoint:
        """Its certificate is pinned, so a relay on the way sees only ciphertext."""
        name, own_name = self._names()
        return HttpEndpoint(
            self._around.session,
            f"https://{address}",
            absence.lost(name),
            tls=self._tls,
            heard=heard,
            version_check=VersionCheck(self._around.versions, own_name, name),
        )

    async def keep(self) -> None:
        while True:
            self._attempt = asyncio.create_task(self._retry())
            try:
                await asyncio.wait([self._attempt])
            finally:
                self._attempt.cancel()
            if not self._attempt.cancelled():
                self._attempt.result()

    def reconnect(self) -> None:
        """At once. It stays online unless that fails."""
        self._tls = self._new_tls()  # idle sockets are pooled by this, and may be dead
        if self._attempt:
            self._attempt.cancel()

    async def _retry(self) -> None:
        retry_s = FIRST_RETRY_S
        while True:
            tried, failure = self._leads(), None
            try:
                await self._connect()
            except ThunderloomError as error:
                failure = error
            except Exception as error:  # one Mac's report must not end another's agent
                _log.exception("A connection failed")
                failure = ThunderloomError.unexpected(error)
            retry_s = FIRST_RETRY_S if self.address else min(2 * retry_s, LAST_RETRY_S)
            self._go_offline(failure)
            await self._wait_for_news(tried, retry_s)

    def _go_offline(self, failure: ThunderloomError | None) -> None:
        around, names = self._around, self._names()
        problem = failure.problems[0] if failure else absence.lost(names[0])
        # After a sleep it is this Mac that was away.
        if self.address and self._key in around.roster.peers and not around.sleep.just_woke:
            self._is_missed = True
            around.note(absence.went_offline(*names, failure))
        self.address, self.offline_reason = None, str(problem)
        self.version_mismatch = problem if isinstance(failure, VersionMismatchError) else None
        around.changes.notify()

    async def _connect(self) -> None:
        # A relay stays open after a direct way has turned up, for the streams that still use it.
        async with AsyncExitStack() as relays:
            try:
                address = await self._dial()
            except ThunderloomError:
                if not (entrance := await self._open_relays(relays)):
                    raise
                address = await self._listen_until_direct(entrance)
            while detour := await self._listen_until_detour(address):
                self._around.note(absence.took_detour(*self._names(), address, detour))
                address = detour

    async def _dial(self) -> str:
        return await first_to_answer(self._addresses(), self._ping)

    async def _ping(self, address: str) -> None:
        await self.at(clean_address(address)).call(PING, Empty())

    async def _open_relays(self, relays: AsyncExitStack) -> str | None:
        own, reach = self._around.roster.own_id, self._around.reach()
        if not (via := shortest_route(reach, own, self._key)):
            return None
        legs = [
            Leg(source=source, target=target, address=reach[source][target].rpartition(":")[0])
            for source, target in pairwise((own, *via, self._key))
        ]
        port = int(reach[via[-1]][self._key].rpartition(":")[2])
        with suppress(ThunderloomError):
            opening = relayed(self._around.endpoint, legs, port, single=False)
            entrance = await relays.enter_async_context(opening)
            await self._ping(entrance)
            return entrance
        return None

    async def _listen_until_direct(self, entrance: str) -> str:
        with suppress(ThunderloomError):  # it may only just have learnt to trust this Mac
            return await self._dial()
        listening = self._listen(entrance, is_relayed=True)
        if address := await _first_of(listening, self._dial_until_answered()):
            return address
        raise ThunderloomError(out_of_reach(self._around.roster, self._key))

    async def _listen_until_detour(self, address: str) -> str | None:
        async def dial_others() -> str:
            return await first_to_answer(set(self._addresses()) - {address}, self._ping)

        heard = asyncio.Event()
        listening = self._listen(address, is_relayed=False, heard=heard)
        return await _first_of(listening, find_detour(heard, dial_others))

    async def _dial_until_answered(self) -> str:
        while True:
            await self._wait_for_news(self._leads(), LAST_RETRY_S)
            with suppress(ThunderloomError):
                return await self._dial()

    async def _listen(
        self, address: str, is_relayed: bool, heard: asyncio.Event | None = None
    ) -> None:
        roster = self._around.roster
        async with aclosing(self.at(address, heard).stream(REPORTS, Empty())) as reports:
            async for report in reports:
                if self._key not in roster.peers:
                    return
                self.address, self.is_relayed, self.report = address, is_relayed, report
                self.version_mismatch = None
                roster.merge(report.roster)
                roster.note(self._key, clean_name(report.node.name), report.addresses)
                if self._is_missed:
                    self._is_missed = False
                    self._around.note(absence.came_back(*self._names(), self.own_address))
                self._around.changes.notify()
                await self._correct(address, report)

    async def _correct(self, address: str, report: Report) -> None:
        """Tell it where this Mac has moved to, since Bonjour may not reach it."""
        own_id, own = self._around.roster.own_id, self._around.roster.own
        known = {entry.certificate: entry.addresses for entry in report.roster}
        if not set(known.get(own.certificate, own.addresses)).issuperset(own.addresses):
            with suppress(ThunderloomError):
                await self.at(address).call(MOVED, Whereabouts(id=own_id, addresses=own.addresses))

    def _names(self) -> tuple[str, str]:
        names = self._around.roster.names()
        return names.get(self._key, "An unpaired Mac"), names[self._around.roster.own_id]

    async def _wait_for_news(self, tried: object, timeout_s: float) -> None:
        await self._around.changes.until(lambda: self._leads() != tried, timeout_s)

    def _leads(self) -> object:
        """All that a new attempt to connect would go by."""
        route = shortest_route(self._around.reach(), self._around.roster.own_id, self._key)
        return self._addresses(), route

    def _addresses(self) -> tuple[str, ...]:
        found = self._around.discovery.found.get(self._key)
        entry = self._around.roster.peers.get(self._key)
        return (found.addresses if found else ()) + (entry.addresses if entry else ())


def out_of_reach(roster: Roster, key: str) -> Problem:
    return absence.lost(roster.names().get(key, "An unpaired Mac"))


async def _first_of(*works: Coroutine[None, None, str | None]) -> str | None:
    tasks = [asyncio.create_task(work) for work in works]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(task for task in tasks if task.done()).result()
    finally:
        for task in tasks:
            task.cancel()

"""The paired Macs, what each reports, and how to call it."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from ipaddress import IPv4Address, IPv4Network

import aiohttp

from thunderloom.cluster.absence import lost
from thunderloom.cluster.connection import LAST_RETRY_S, Connection, Surroundings, out_of_reach
from thunderloom.domain.activity import Event
from thunderloom.domain.node import Versions
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.changes import Changes
from thunderloom.node.discovery import Discovery
from thunderloom.node.identity import Identity
from thunderloom.node.roster import Roster
from thunderloom.node.sleep import SleepWatch
from thunderloom.planner.paths import shortest_route
from thunderloom.protocol.peer import Report
from thunderloom.protocol.presence import Whereabouts
from thunderloom.protocol.route import Endpoint


class Peers:
    def __init__(
        self,
        identity: Identity,
        roster: Roster,
        versions: Versions,
        discovery: Discovery,
        session: aiohttp.ClientSession,
        own_routes: Endpoint,
        changes: Changes,
        sleep: SleepWatch,
        note: Callable[[Event], None],
    ) -> None:
        self.by_id: dict[str, Connection] = {}
        self._identity = identity
        self._roster = roster
        self._own_routes = own_routes
        self._changes = changes
        self._around = Surroundings(
            roster, versions, discovery, session, changes, self._reach, self.endpoint, sleep, note
        )

    async def follow_roster(self) -> None:
        """Keep one connection for each paired Mac, until cancelled."""
        tasks: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                wanted = self._roster.peers
                for key in tasks.keys() - wanted:
                    tasks.pop(key).cancel()
                    del self.by_id[key]
                for key in wanted.keys() - tasks:
                    tls = partial(self._identity.client_tls, wanted[key].certificate)
                    self.by_id[key] = Connection(key, tls, self._around)
                    tasks[key] = group.create_task(self.by_id[key].keep())
                self._changes.notify()
                await self._changes.until(lambda: self._roster.peers.keys() != tasks.keys())

    def reconnect(self, left: Collection[IPv4Network] | None = None) -> None:
        """To all; or to those offline, and those on networks where this Mac lost an address."""
        for peer in self.by_id.values():
            if left is None or peer.address is None or _lies_in(peer.address, left):
                peer.reconnect()

    async def moved(self, news: Whereabouts) -> None:
        if entry := self._roster.peers.get(news.id):
            self._roster.note(news.id, entry.name, news.addresses)
            peer = self.by_id.get(news.id)
            if peer and peer.address in set(entry.addresses) - set(news.addresses):
                peer.reconnect()

    def online_reports(self) -> dict[str, Report]:
        return {
            key: peer.report for key, peer in self.by_id.items() if peer.address and peer.report
        }

    @property
    def version_mismatches(self) -> list[Problem]:
        return [peer.version_mismatch for peer in self.by_id.values() if peer.version_mismatch]

    @property
    def neighbours(self) -> dict[str, str]:
        """The address of each peer that is reached without a relay."""
        peers = self.by_id.items()
        return {key: peer.address for key, peer in peers if peer.address and not peer.is_relayed}

    def relays_to(self, key: str) -> tuple[str, ...]:
        """Those that tensors pass. Both ends search from the same one, so that they agree."""
        if key not in self.by_id or not self.by_id[key].is_relayed:
            return ()
        first, last = sorted((self._roster.own_id, key))
        via = shortest_route(self._reach(), first, last) or ()
        return via if last == key else via[::-1]

    def forget_deployment(self, deployment_id: str) -> None:
        """Drop it from the last report of a coordinator that went offline."""
        for peer in self.by_id.values():
            if peer.report:
                kept = tuple(item for item in peer.report.deployments if item.id != deployment_id)
                peer.report = peer.report.model_copy(update={"deployments": kept})
        self._changes.notify()

    async def await_online(self, names: Collection[str]) -> None:
        """For a moment: the Mac that named them may have met them just before this one does."""

        def reachable() -> bool:
            online = {self._roster.own_id, *self.online_reports()}
            return all(self.id_of(name) in online for name in names)

        await self._changes.until(reachable, LAST_RETRY_S + 1)

    def id_of(self, name: str) -> str | None:
        return next((key for key, known in self._roster.names().items() if known == name), None)

    def named(self, name: str) -> Endpoint:
        key = self.id_of(name)
        if key is None:
            raise ThunderloomError(lost(name))
        return self.endpoint(key)

    def endpoint(self, key: str) -> Endpoint:
        """This Mac's own id gives its routes directly."""
        if key == self._roster.own_id:
            return self._own_routes
        peer = self.by_id.get(key)
        if peer is None or peer.address is None:
            raise ThunderloomError(out_of_reach(self._roster, key))
        return peer.at(peer.address)

    def _reach(self) -> dict[str, dict[str, str]]:
        """Each online node's neighbours."""
        theirs = {key: report.neighbours for key, report in self.online_reports().items()}
        return theirs | {self._roster.own_id: self.neighbours}


def _lies_in(address: str, networks: Collection[IPv4Network]) -> bool:
    try:
        host = IPv4Address(address.rpartition(":")[0])
    except ValueError:  # a host's name
        return False
    return any(host in network for network in networks)

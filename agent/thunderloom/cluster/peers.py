"""The paired Macs: a connection to each, its latest report, and an endpoint for calling it."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from ipaddress import IPv4Address, IPv4Network

import aiohttp

from thunderloom.cluster.connection import MAX_RETRY_S, ConnectionContext, PeerConnection
from thunderloom.cluster.connection_errors import unreachable_problem
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.node import Versions
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.identity import Identity
from thunderloom.node.network.discovery import Discovery
from thunderloom.node.pairing.roster import Roster
from thunderloom.node.sleep import SleepDetector
from thunderloom.planner.network.paths import shortest_route
from thunderloom.protocol.peer import AddressUpdate, PeerReport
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
        changes: ChangeNotifier,
        sleep: SleepDetector,
        record_event: Callable[[ActivityEvent], None],
    ) -> None:
        self.by_id: dict[str, PeerConnection] = {}
        self.own_id = roster.own_id
        self._identity = identity
        self._roster = roster
        self._own_routes = own_routes
        self._changes = changes
        self._context = ConnectionContext(
            roster,
            versions,
            discovery,
            session,
            changes,
            self._neighbours_by_node,
            self.endpoint,
            sleep,
            record_event,
        )

    async def follow_roster(self) -> None:
        """Keep one connection for each paired Mac, until cancelled."""
        tasks: dict[str, asyncio.Task[None]] = {}
        self.by_id.clear()
        async with asyncio.TaskGroup() as group:
            while True:
                wanted = self._roster.peers
                for node_id in tasks.keys() - wanted:
                    tasks.pop(node_id).cancel()
                    del self.by_id[node_id]
                for node_id in wanted.keys() - tasks:
                    tls = partial(self._identity.client_tls, wanted[node_id].certificate)
                    self.by_id[node_id] = PeerConnection(node_id, tls, self._context)
                    tasks[node_id] = group.create_task(self.by_id[node_id].run())
                self._changes.notify()
                await self._changes.until(lambda: self._roster.peers.keys() != tasks.keys())

    def reconnect(self, lost_networks: Collection[IPv4Network] | None = None) -> None:
        """Reconnect to all peers, or only to those that are offline or on `lost_networks`."""
        for peer in self.by_id.values():
            if (
                lost_networks is None
                or peer.address is None
                or _is_in_networks(peer.address, lost_networks)
            ):
                peer.reconnect()

    async def update_addresses(self, update: AddressUpdate) -> None:
        if entry := self._roster.peers.get(update.id):
            self._roster.note(update.id, entry.name, update.addresses)
            peer = self.by_id.get(update.id)
            if peer and peer.address in set(entry.addresses) - set(update.addresses):
                peer.reconnect()

    @property
    def own_name(self) -> str:
        return self._roster.names()[self.own_id]

    @property
    def paired_ids(self) -> Collection[str]:
        return self._roster.peers.keys()

    def online_reports(self) -> dict[str, PeerReport]:
        return {
            node_id: peer.report
            for node_id, peer in self.by_id.items()
            if peer.address and peer.report
        }

    @property
    def version_mismatches(self) -> list[Problem]:
        return [peer.version_mismatch for peer in self.by_id.values() if peer.version_mismatch]

    @property
    def neighbours(self) -> dict[str, str]:
        """The address of each peer that is reached without a relay."""
        peers = self.by_id.items()
        return {
            node_id: peer.address for node_id, peer in peers if peer.address and not peer.is_relayed
        }

    def relays_to(self, node_id: str) -> tuple[str, ...]:
        """The Macs that relay tensors to a peer. Both ends search from the lower id, to agree."""
        if node_id not in self.by_id or not self.by_id[node_id].is_relayed:
            return ()
        first, last = sorted((self._roster.own_id, node_id))
        via = shortest_route(self._neighbours_by_node(), first, last) or ()
        return via if last == node_id else via[::-1]

    async def await_online(self, names: Collection[str]) -> None:
        """Wait briefly for these Macs, since the caller may have connected to them first."""

        def reachable() -> bool:
            online = {self._roster.own_id, *self.online_reports()}
            return all(self.id_of(name) in online for name in names)

        await self._changes.until(reachable, MAX_RETRY_S + 1)

    def id_of(self, name: str) -> str | None:
        return next(
            (node_id for node_id, known in self._roster.names().items() if known == name), None
        )

    def endpoint_by_name(self, name: str) -> Endpoint:
        node_id = self.id_of(name)
        if node_id is None:
            raise ThunderloomError(unreachable_problem(name))
        return self.endpoint(node_id)

    def multiplexed(self, name: str) -> Endpoint:
        """An endpoint whose calls and streams share one connection, for when there may be many."""
        peer = self.by_id.get(self.id_of(name) or "")
        if peer and peer.address:
            return peer.multiplexed_at(peer.address)
        return self.endpoint_by_name(name)

    def multiplexed_to(self, node_id: str) -> Endpoint:
        return self.multiplexed(self._roster.names().get(node_id, "An unpaired Mac"))

    def endpoint(self, node_id: str) -> Endpoint:
        """Calls to this Mac's own id go straight to its route table."""
        if node_id == self._roster.own_id:
            return self._own_routes
        peer = self.by_id.get(node_id)
        if peer is None or peer.address is None:
            raise ThunderloomError(
                unreachable_problem(self._roster.names().get(node_id, "An unpaired Mac"))
            )
        return peer.endpoint_at(peer.address)

    def _neighbours_by_node(self) -> dict[str, dict[str, str]]:
        """Each online node's neighbours."""
        theirs = {node_id: report.neighbours for node_id, report in self.online_reports().items()}
        return theirs | {self._roster.own_id: self.neighbours}


def _is_in_networks(address: str, networks: Collection[IPv4Network]) -> bool:
    try:
        host = IPv4Address(address.rpartition(":")[0])
    except ValueError:  # a host's name
        return False
    return any(host in network for network in networks)

"""Pairing and unpairing Macs."""

import asyncio
import time
from contextlib import suppress

import aiohttp

from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Versions
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.identity import pairing_tls
from thunderloom.node.network.address import clean_address, first_to_answer
from thunderloom.node.pairing.handshake import Pairing
from thunderloom.node.pairing.roster import Roster
from thunderloom.planner.validation import unknown_node
from thunderloom.protocol.control import Pair
from thunderloom.protocol.http_client import HttpEndpoint
from thunderloom.protocol.peer import MERGE_ROSTER, PING, RosterUpdate
from thunderloom.protocol.route import Empty, Endpoint
from thunderloom.protocol.version_check import VersionCheck

_CONNECT_TIMEOUT_S = 5.0


class Membership:
    def __init__(
        self,
        roster: Roster,
        versions: Versions,
        pairing: Pairing,
        peers: Peers,
        session: aiohttp.ClientSession,
        changes: ChangeNotifier,
    ) -> None:
        self._roster = roster
        self._versions = versions
        self._pairing = pairing
        self._peers = peers
        self._session = session
        self._changes = changes

    async def pair(self, request: Pair) -> str:
        """Returns the new node's id."""
        address = await first_to_answer(
            map(clean_address, request.addresses), self._check_reachable
        )
        node_id = await self._pairing.invite(self._unpaired_endpoint(address), request.code)
        entry = self._roster.peers[node_id]
        self._roster.note(
            node_id, entry.name, tuple(dict.fromkeys((address, *entry.addresses[:31])))
        )
        await self._changes.until(
            lambda: node_id in self._peers.online_reports(), _CONNECT_TIMEOUT_S
        )
        return node_id

    def require_id(self, name: str) -> str:
        node_id = self._peers.id_of(name)
        if node_id is None:
            raise ThunderloomError(unknown_node(name, list(self._roster.names().values())))
        return node_id

    async def unpair(self, name: str) -> None:
        """Remove a Mac. Given this Mac's name, it leaves the cluster."""
        node_id = self.require_id(name)
        if not self._roster.peers:
            raise ThunderloomError.of("input", f"{name} is not paired.", "Nothing needs doing.")
        changed_ms = self._roster.next_change_ms(time.time_ns() // 1_000_000)
        entry = self._roster.peers.get(node_id, self._roster.own)
        removal = RosterUpdate(
            entries=(entry.model_copy(update={"removed": True, "changed_ms": changed_ms}),)
        )
        # Tell the peers first, while they still trust this Mac. Offline ones learn it from them.
        await asyncio.gather(
            *(self._send_removal(peer, removal) for peer in self._peers.online_reports())
        )
        self._roster.merge(removal.entries)

    async def merge(self, message: RosterUpdate) -> None:
        self._roster.merge(message.entries)

    async def _send_removal(self, node_id: str, removal: RosterUpdate) -> None:
        with suppress(ThunderloomError):
            await self._peers.endpoint(node_id).call(MERGE_ROSTER, removal)

    async def _check_reachable(self, address: str) -> None:
        """Check that an agent listens there. It denies the ping, which costs no pairing attempt."""
        try:
            await self._unpaired_endpoint(address).call(PING, Empty())
        except ThunderloomError as error:
            if error.code != "denied":
                raise

    def _unpaired_endpoint(self, address: str) -> Endpoint:
        unreachable = Problem(
            code="pairing",
            cause=f"No Thunderloom agent answers at {address}.",
            fix="Check the address, and that Thunderloom is open on that Mac and allowed to use "
            "the local network on both.",
        )
        check = VersionCheck(self._versions, self._roster.own.name, f"the Mac at {address}")
        url = f"https://{address}"
        return HttpEndpoint(self._session, url, unreachable, tls=pairing_tls(), version_check=check)

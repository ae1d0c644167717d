"""Adding and removing Macs."""

import asyncio
import time
from contextlib import suppress

import aiohttp

from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Versions
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.address import clean_address, first_to_answer
from thunderloom.node.changes import Changes
from thunderloom.node.identity import stranger_tls
from thunderloom.node.pairing import Pairing
from thunderloom.node.roster import Roster
from thunderloom.planner.validation import unknown_node
from thunderloom.protocol.control import Pair
from thunderloom.protocol.http_client import HttpEndpoint
from thunderloom.protocol.peer import MERGE_ROSTER, PING, Entries
from thunderloom.protocol.route import Empty, Endpoint
from thunderloom.protocol.version_check import VersionCheck

_CONNECT_S = 5.0


class Membership:
    def __init__(
        self,
        roster: Roster,
        versions: Versions,
        pairing: Pairing,
        peers: Peers,
        session: aiohttp.ClientSession,
        changes: Changes,
    ) -> None:
        self._roster = roster
        self._versions = versions
        self._pairing = pairing
        self._peers = peers
        self._session = session
        self._changes = changes

    async def pair(self, request: Pair) -> str:
        """Gives the new node's id."""
        address = await first_to_answer(map(clean_address, request.addresses), self._knock)
        key = await self._pairing.invite(self._stranger(address), request.code)
        entry = self._roster.peers[key]
        self._roster.note(key, entry.name, tuple(dict.fromkeys((address, *entry.addresses[:31]))))
        await self._changes.until(lambda: key in self._peers.online_reports(), _CONNECT_S)
        return key

    def require(self, name: str) -> str:
        key = self._peers.id_of(name)
        if key is None:
            raise ThunderloomError(unknown_node(name, list(self._roster.names().values())))
        return key

    async def unpair(self, name: str) -> None:
        """Naming this Mac takes it out of the cluster."""
        key = self.require(name)
        if not self._roster.peers:
            raise ThunderloomError.of("input", f"{name} is not paired.", "Nothing needs doing.")
        changed_ms = self._roster.next_change_ms(time.time_ns() // 1_000_000)
        entry = self._roster.peers.get(key, self._roster.own)
        removal = Entries(
            entries=(entry.model_copy(update={"removed": True, "changed_ms": changed_ms}),)
        )
        # Told first, while they still trust each other. Those offline learn it from the rest.
        await asyncio.gather(*(self._tell(peer, removal) for peer in self._peers.online_reports()))
        self._roster.merge(removal.entries)

    async def merge(self, message: Entries) -> None:
        self._roster.merge(message.entries)

    async def _tell(self, key: str, removal: Entries) -> None:
        with suppress(ThunderloomError):
            await self._peers.endpoint(key).call(MERGE_ROSTER, removal)

    async def _knock(self, address: str) -> None:
        """An agent answers a stranger's ping with a denial, which costs no pairing try."""
        try:
            await self._stranger(address).call(PING, Empty())
        except ThunderloomError as error:
            if error.code != "denied":
                raise

    def _stranger(self, address: str) -> Endpoint:
        lost = Problem(
            code="pairing",
            cause=f"No Thunderloom agent answers at {address}.",
            fix="Check the address, and that Thunderloom is open on that Mac and allowed to use "
            "the local network on both.",
        )
        check = VersionCheck(self._versions, self._roster.own.name, f"the Mac at {address}")
        url = f"https://{address}"
        return HttpEndpoint(self._session, url, lost, tls=stranger_tls(), version_check=check)

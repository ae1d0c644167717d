"""The agent's side of the prefix cache on disk: its limit, and deleting what its owner deletes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from pydantic import Field

from thunderloom.cluster.peers import Peers
from thunderloom.domain.base import Frozen
from thunderloom.domain.prefix_cache import PrefixCacheChange, PrefixCacheUse
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.local.store import explain_disk_errors
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.pairing.roster import Roster
from thunderloom.protocol.home import Home
from thunderloom.protocol.prefix_cache import FORGET_CHAT, PREFIX_CACHE, ForgetChat
from thunderloom.protocol.prefix_folder import PrefixFolder
from thunderloom.protocol.route_table import RouteTable
from thunderloom.protocol.stored import StoredFile, stored_as

_DELETED_CHATS = "deleted-chats.json"
_AGAIN_S = 5.0  # after a deletion, by when a worker has written what it still had


@stored_as(_DELETED_CHATS)
class DeletedChats(Frozen):
    """By node id, the chats whose prefixes that Mac may still hold."""

    version: Literal[1] = 1
    chats: dict[str, frozenset[str]] = Field(default_factory=dict)


class PrefixCacheService:
    def __init__(
        self,
        home: Home,
        roster: Roster,
        status: Callable[[], Status],
        peers: Peers,
        changes: ChangeNotifier,
    ) -> None:
        self._folder, self._is_local_node = PrefixFolder.of(home), home.host is not None
        self._roster, self._status, self._peers, self._changes = roster, status, peers, changes
        self._deleted = StoredFile(home.path / _DELETED_CHATS, DeletedChats())

    def bind(self, peer_routes: RouteTable, control_routes: RouteTable) -> None:
        async def change_here(change: PrefixCacheChange) -> tuple[PrefixCacheUse, ...]:
            name = self._status().this_mac.name
            return (await asyncio.to_thread(apply_change, self._folder, change, name),)

        async def forget_here(message: ForgetChat) -> None:
            await asyncio.to_thread(self._folder.forget_chat, message.chat_id)

        peer_routes.on_call(PREFIX_CACHE, change_here)
        peer_routes.on_call(FORGET_CHAT, forget_here)
        control_routes.on_call(PREFIX_CACHE, self._change)
        control_routes.on_call(FORGET_CHAT, self._forget_chat)

    async def run(self) -> None:
        await asyncio.gather(self._follow_pairings(), self._repeat_deletions())

    async def _change(self, change: PrefixCacheChange) -> tuple[PrefixCacheUse, ...]:
        """On every online Mac, this one first. Local nodes have one folder between them."""
        nodes = sorted(self._status().nodes, key=lambda node: not node.this_mac)
        asked = [node for node in nodes[: 1 if self._is_local_node else None] if node.online]
        calls = (self._peers.endpoint(node.id).call(PREFIX_CACHE, change) for node in asked)
        return tuple(use for (use,) in await asyncio.gather(*calls))

    async def _forget_chat(self, message: ForgetChat) -> None:
        before = self._deleted.value.chats
        ids = (node.id for node in self._status().nodes)
        self._keep({key: before.get(key, frozenset()) | {message.chat_id} for key in ids})
        for node_id in self._due():
            await self._tell(node_id, frozenset({message.chat_id}))

    async def _repeat_deletions(self) -> None:
        """Tell each Mac once more, which for one that was offline is the first time."""
        while await self._changes.until(self._due):
            due = {node_id: self._deleted.value.chats[node_id] for node_id in self._due()}
            await asyncio.sleep(_AGAIN_S)
            for node_id, chats in due.items():
                if await self._tell(node_id, chats):
                    now = self._deleted.value.chats
                    self._keep(now | {node_id: now.get(node_id, frozenset()) - chats})

    async def _follow_pairings(self) -> None:
        """Delete what was asked at a Mac that is no longer paired, even if that happened unseen."""
        known: set[str] = set()

        def members() -> set[str]:
            return {self._roster.own_id, *self._roster.peers}

        while not self._is_local_node and await self._changes.until(lambda: members() != known):
            known.clear()
            known.update(members())
            await asyncio.to_thread(self._folder.keep_only_macs, set(known))

    async def _tell(self, node_id: str, chats: frozenset[str]) -> bool:
        with suppress(ThunderloomError):
            for chat_id in chats:
                await self._peers.endpoint(node_id).call(FORGET_CHAT, ForgetChat(chat_id=chat_id))
            return True
        return False

    def _due(self) -> list[str]:
        chats = self._deleted.value.chats
        return [n.id for n in self._status().nodes if n.online and n.id in chats] if chats else []

    def _keep(self, chats: dict[str, frozenset[str]]) -> None:
        self._deleted.set(DeletedChats(chats={key: own for key, own in chats.items() if own}))
        self._changes.notify()


def apply_change(folder: PrefixFolder, change: PrefixCacheChange, node: str) -> PrefixCacheUse:
    """Blocks."""
    with explain_disk_errors(folder.path):
        if change.limit_bytes is not None:
            folder.set_limit(change.limit_bytes)
        if change.clear:
            folder.clear()
    return PrefixCacheUse(
        node=node, used_bytes=folder.used_bytes(), limit_bytes=folder.limit_bytes()
    )

"""Deletions that wait for a Mac that is offline. Each Mac keeps them, and any may deliver them."""

import asyncio
from collections.abc import Callable
from typing import Literal

from thunderloom.cluster.peers import Peers
from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol.home import Home
from thunderloom.protocol.model_store import DELETE, PendingDeletion
from thunderloom.protocol.stored import StoredFile, stored_as

_MAX_PENDING = 1024
_RETRY_S = 30.0


@stored_as("deletions.json")
class _Stored(Frozen):
    version: Literal[1] = 1
    pending: tuple[PendingDeletion, ...] = ()


class PendingDeletions:
    def __init__(
        self, home: Home, status: Callable[[], Status], peers: Peers, changes: ChangeNotifier
    ) -> None:
        self._file = StoredFile(home.path / "deletions.json", _Stored())
        self._status = status
        self._peers = peers
        self._changes = changes

    async def add(self, pending: PendingDeletion) -> None:
        self._file.set(_Stored(pending=(*self._file.value.pending, pending)[-_MAX_PENDING:]))
        self._changes.notify()

    async def run(self) -> None:
        while await self._changes.until(self._due):
            done = [each for each in self._due() if await self._settle(each)]
            left = tuple(each for each in self._file.value.pending if each not in done)
            self._file.set(_Stored(pending=left))
            await asyncio.sleep(0 if done else _RETRY_S)

    def _due(self) -> list[PendingDeletion]:
        return [
            each
            for each in self._file.value.pending
            if each.node_id in self._peers.online_reports() or self._is_moot(each)
        ]

    def _is_moot(self, pending: PendingDeletion) -> bool:
        """The Mac was unpaired, or the model has been deployed since."""
        is_paired = pending.node_id in self._peers.paired_ids
        return not is_paired or self._status().deployment_of(pending.deletion.ref) is not None

    async def _settle(self, pending: PendingDeletion) -> bool:
        try:
            if not self._is_moot(pending):
                await self._peers.endpoint(pending.node_id).call(DELETE, pending.deletion)
        except ThunderloomError:
            return False
        return True

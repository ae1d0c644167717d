"""The activity feed: the events in the journals of all online Macs, as one stream."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import replace

from thunderloom.cluster.peers import Peers
from thunderloom.daemon.events.merge import EventMerger
from thunderloom.daemon.events.status_diff import StatusSummary, events_between
from thunderloom.domain.activity import MAX_EVENTS, ActivityEvent
from thunderloom.domain.node import MAX_NODES
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.pairing.roster import Roster
from thunderloom.node.state_folder.journal import Journal
from thunderloom.protocol.activity import ACTIVITY, JOURNAL
from thunderloom.protocol.route import Empty
from thunderloom.protocol.route_table import RouteTable

_FIRST_BATCH_TIMEOUT_S = 2.0  # a slower Mac's events arrive in a later batch
_BATCH_INTERVAL_S = 0.1
_RETRY_S = 1.0


class ActivityFeed:
    def __init__(
        self,
        journal: Journal,
        roster: Roster,
        status: Callable[[], Status],
        peers: Peers,
        changes: ChangeNotifier,
    ) -> None:
        self._journal = journal
        self._roster = roster
        self._status = status
        self._peers = peers
        self._changes = changes

    def bind(self, peer_routes: RouteTable, control_routes: RouteTable) -> None:
        peer_routes.on_stream(JOURNAL, lambda _: self._journal.watch())
        control_routes.on_stream(
            ACTIVITY,
            lambda _: _Subscription(self._roster.own_id, self._peers, self._changes).batches(),
        )

    async def record_status_changes(self) -> None:
        """Record pairings, unpairings and new warnings in the journal, until cancelled."""
        before = replace(self._summary(), warnings=())
        async for after in self._changes.snapshots(self._summary):
            for event in events_between(before, after, time.time()):
                self._journal.record(event)
            before = after

    def _summary(self) -> StatusSummary:
        return StatusSummary.of(self._status(), self._roster.entries)


class _Subscription:
    """One client's stream. It keeps a reader on the journal of each online Mac."""

    def __init__(self, own_id: str, peers: Peers, changes: ChangeNotifier) -> None:
        self._own_id = own_id
        self._peers = peers
        self._changes = changes
        self._readers: dict[str, asyncio.Task[None]] = {}
        self._answered: set[str] = set()
        self._pending: deque[tuple[str, ActivityEvent]] = deque(maxlen=MAX_NODES * MAX_EVENTS)

    async def batches(self) -> AsyncGenerator[tuple[ActivityEvent, ...], None]:
        merger, until = EventMerger(), self._changes.until
        try:
            self._update_readers()
            await until(lambda: self._answered >= self._readers.keys(), _FIRST_BATCH_TIMEOUT_S)
            yield merger.add(self._take_pending())
            while await until(lambda: self._pending or self._online() != self._readers.keys()):
                self._update_readers()
                await asyncio.sleep(_BATCH_INTERVAL_S)
                if new_events := merger.add(self._take_pending()):
                    yield new_events
        finally:
            for reader in self._readers.values():
                reader.cancel()

    def _online(self) -> set[str]:
        return {self._own_id, *self._peers.online_reports()}

    def _update_readers(self) -> None:
        online = self._online()
        for key in self._readers.keys() - online:
            self._readers.pop(key).cancel()
        for key in online - self._readers.keys():
            self._readers[key] = asyncio.create_task(self._read(key))

    async def _read(self, key: str) -> None:
        while True:
            with suppress(ThunderloomError):
                async with aclosing(self._peers.endpoint(key).stream(JOURNAL, Empty())) as batches:
                    async for events in batches:
                        self._pending.extend((key, event) for event in events)
                        self._answered.add(key)
                        self._changes.notify()
            await asyncio.sleep(_RETRY_S)

    def _take_pending(self) -> list[tuple[str, ActivityEvent]]:
        taken = list(self._pending)
        self._pending.clear()
        return taken

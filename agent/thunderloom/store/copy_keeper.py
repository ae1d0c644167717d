"""Keeps a second copy of each running model's files, and warns where it cannot.

The leader of a deployment's first replica does this, once it is ready, so as not to delay it.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple

from thunderloom.cluster.peers import Peers
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol.model_files import START_TRANSFER, TransferRequest
from thunderloom.store import second_copies
from thunderloom.store.inventory import read_inventory
from thunderloom.store.second_copies import CopyPlan, Holdings
from thunderloom.store.sources import FileSources

_CHECK_INTERVAL_S = 10.0  # disks and settings change without a change of the status

_log = logging.getLogger(__name__)


class _Duty(NamedTuple):
    """One revision to look after. A new plan, or a Mac that comes or goes, makes a new duty."""

    source: ModelSource
    deployment: str
    epoch: int
    busy: frozenset[str]
    online: frozenset[str]


class CopyKeeper:
    def __init__(
        self,
        status: Callable[[], Status],
        peers: Peers,
        sources: FileSources,
        changes: ChangeNotifier,
    ) -> None:
        self._status = status
        self._peers = peers
        self._sources = sources
        self._changes = changes
        self._warnings: dict[ModelSource, Problem] = {}
        self._ordered: dict[_Duty, Holdings] = {}  # so that a cancelled copy is not restarted
        self._may_download: set[ModelSource] = set()

    @property
    def warnings(self) -> tuple[Problem, ...]:
        return tuple(self._warnings.values())

    def allow_download(self, source: ModelSource) -> None:
        """Let the next whole copy use the Hub, for files that no layer reads."""
        self._may_download.add(source)

    async def run(self) -> None:
        while True:
            duties, warnings = self._duties(), {}
            self._ordered = {duty: self._ordered.get(duty, {}) for duty in duties}
            for duty in duties:
                try:
                    if warning := await self._look_after(duty):
                        warnings[duty.source] = warning
                except Exception:
                    _log.exception("The copies of %s could not be checked", duty.source.name)
            if warnings != self._warnings:
                self._warnings = warnings
                self._changes.notify()
            await self._changes.until_other(self._duties, duties, _CHECK_INTERVAL_S)

    def _duties(self) -> list[_Duty]:
        status = self._status()
        online = frozenset(node.name for node in status.nodes if node.online)
        return [
            _Duty(source, each.id, each.epoch, frozenset(each.plan.nodes), online)
            for each in status.deployments
            if each.state == "ready" and each.plan.replicas[0].leader == status.this_mac.name
            for source in each.sources
        ]

    async def _look_after(self, duty: _Duty) -> Problem | None:
        source = duty.source
        if (manifest := await self._sources.known_manifest(source)) is None:
            return None
        held = await self._holdings(source)
        wants_whole = source in self._may_download and manifest.names not in held.values()
        is_at_risk = len(duty.online) > 1 and second_copies.single_copies(manifest, held)
        if not (wants_whole or is_at_risk):
            return None
        inventory = await read_inventory(self._status, self._peers)
        states = {each.state for each in inventory.transfers if each.source == source}
        if states - {"paused", "failed"}:
            return self._warnings.get(source)
        self._may_download.discard(source)
        held = await self._holdings(source)  # again, since a transfer may just have finished
        room = second_copies.room_for_copies(self._status(), inventory.shelves, held, duty.busy)
        ordered = {node: names for node, names in self._ordered[duty].items() if node in room}
        self._ordered[duty] = ordered
        is_paused = any(
            (each.source, each.purpose, each.state) == (source, "whole", "paused")
            for each in inventory.transfers
        )
        if is_paused or any(names - held.get(node, set()) for node, names in ordered.items()):
            files = second_copies.single_copies(manifest, held)
            return second_copies.stopped_warning(manifest, files, held) if files else None
        plan = second_copies.plan_copies(manifest, held, room, wants_whole)
        self._ordered[duty] = ordered | await self._start(source, plan)
        if plan.unplaced and room and len(duty.online) > 1:
            return second_copies.no_room_warning(manifest, plan.unplaced, held)
        return None

    async def _start(self, source: ModelSource, plan: CopyPlan) -> dict[str, frozenset[str]]:
        """Return the additions that were accepted. The others are planned again next time."""
        accepted = {}
        for node, names in plan.additions.items():
            is_whole = node == plan.whole_on
            order = TransferRequest(
                source=source, names=None if is_whole else names, purpose="whole", internet=is_whole
            )
            try:
                await self._peers.endpoint_by_name(node).call(START_TRANSFER, order)
                accepted[node] = names
            except ThunderloomError as error:
                _log.info("%s refused a copy of %s: %s", node, source.name, error)
        return accepted

    async def _holdings(self, source: ModelSource) -> Holdings:
        held: dict[str, frozenset[str]] = {}
        for mac, listing in await self._sources.listings(source):
            held[mac.name] = held.get(mac.name, frozenset()) | listing.held
        return held

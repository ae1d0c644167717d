"""One transfer of a model's files to this Mac: its checks, retries and progress."""

import asyncio
import logging
import math
import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass

from thunderloom.domain.inventory import Transfer, TransferState
from thunderloom.domain.manifest import Manifest, ModelFile, is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.local.store import LocalStore, require_disk_space
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol.model_files import FileRef, TransferRequest
from thunderloom.store.fetcher import FileFetcher
from thunderloom.store.retry_policy import Outage, retry_wait_s
from thunderloom.store.sources import FileSources, no_source_error
from thunderloom.store.transfer_meter import TransferMeter

_TICK_S = 0.25

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TransferContext:
    """What all of an agent's transfers share."""

    store: LocalStore
    sources: FileSources
    status: Callable[[], Status]
    changes: ChangeNotifier
    writing: set[FileRef]
    pending_bytes: Callable[[ModelSource], int]  # still to be written for other models


class TransferJob:
    def __init__(
        self,
        order: TransferRequest,
        context: TransferContext,
        transfer_id: str | None = None,
        state: TransferState = "paused",
    ) -> None:
        self.id = transfer_id or secrets.token_hex(4)
        self.order = order
        self.meter = TransferMeter()
        self.state = state
        self.problem: Problem | None = None
        self.outage: Outage | None = None  # lasts across tries, until bytes arrive again
        self.is_done = False
        self._retry_at_s = 0.0
        self._context = context
        self._task: asyncio.Task[None] | None = None

    def describe(self, node: str) -> Transfer:
        meter, retry_in_s = self.meter, math.ceil(self._retry_at_s - time.monotonic())
        return Transfer(
            id=self.id,
            node=node,
            source=self.order.source,
            purpose=self.order.purpose,
            state="yielding" if meter.is_throttled else self.state,
            done_bytes=meter.done_bytes,
            total_bytes=meter.total_bytes,
            bytes_per_s=meter.bytes_per_s,
            origins=tuple(sorted(+meter.origins)),
            problem=self.problem,
            retry_in_s=retry_in_s if self.state == "waiting" and retry_in_s > 0 else None,
        )

    async def check(self) -> tuple[Manifest, list[ModelFile]]:
        """Return the manifest and the missing files. Raises if they have no source or no room."""
        order, store, sources = self.order, self._context.store, self._context.sources
        entry = await asyncio.to_thread(store.entry, order.source)
        manifest = entry.manifest if entry else await sources.manifest(order.source, order.internet)
        entry = entry or await asyncio.to_thread(store.add_unchanged_files, manifest)
        files = [file for file in manifest.files if order.names is None or file.name in order.names]

        def scan_disk() -> tuple[list[ModelFile], dict[str, int], int]:
            missing = [file for file in files if not (entry and entry.checksum(file))]
            present = {file.name: entry.present_bytes([file]) if entry else 0 for file in files}
            return missing, present, store.room_bytes()

        missing, self.meter.bytes_by_file, room_bytes = await asyncio.to_thread(scan_disk)
        self.meter.total_bytes = sum(file.size_bytes for file in files)
        if missing:
            await self._require_sources(missing)
            free_bytes = max(0, room_bytes - self._context.pending_bytes(order.source))
            require_disk_space(order.source.name, self.left_bytes, free_bytes, store.folder)
        return manifest, missing

    @property
    def left_bytes(self) -> int:
        return self.meter.total_bytes - self.meter.done_bytes

    def resume(self) -> None:
        if self._task is None or self._task.done():
            self.outage = None
            self._enter("running")
            self._task = asyncio.create_task(self._run_with_retries())

    async def pause(self) -> None:
        """Return once the transfer has closed its files."""
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self._enter("paused")

    async def _require_sources(self, missing: list[ModelFile]) -> None:
        source = self.order.source
        if self.order.internet and is_on_hub(source):
            return
        listings = await self._context.sources.listings(source)
        if lacking := [
            f for f in missing if not any(f.name in listing.held for _, listing in listings)
        ]:
            raise no_source_error(source, sum(file.size_bytes for file in lacking))

    async def _run_with_retries(self) -> None:
        while not self.is_done:
            try:
                await self._attempt()
                self.is_done = True
                self._context.changes.notify()
            except ThunderloomError as error:
                if not await self._wait_out(error.problems[0]):
                    return
            except Exception as error:
                _log.exception("A transfer failed")
                self._enter("failed", ThunderloomError.unexpected(error).problems[0])
                return

    async def _wait_out(self, problem: Problem) -> bool:
        """Wait until the next try is due. False if the transfer has failed instead."""
        self._end_outage_on_progress()
        now_s = time.monotonic()
        since_s = self.outage.since_s if self.outage else now_s
        outage = Outage(problem, since_s, self.meter.received_bytes)
        if (wait_s := retry_wait_s(self.order, outage, now_s)) is None:
            self.outage = None
            self._enter("failed", problem)
            return False
        self.outage, self._retry_at_s = outage, now_s + wait_s
        self._enter("waiting", problem)
        await asyncio.sleep(wait_s)
        return True

    def _end_outage_on_progress(self) -> None:
        if self.outage and self.outage.received_bytes < self.meter.received_bytes:
            self.outage = None

    async def _attempt(self) -> None:
        context = self._context
        manifest, missing = await self.check()
        entry = await asyncio.to_thread(context.store.add, manifest)
        self._enter("running")
        ticking = asyncio.create_task(self._tick())
        try:
            fetch = FileFetcher(
                entry, self.order.internet, context.sources, self.meter, context.writing
            )
            await fetch.run(missing)
        finally:
            ticking.cancel()

    async def _tick(self) -> None:
        """Update the rate, and throttle the transfer while either end is serving a request."""
        while True:
            status = self._context.status()
            endpoints = {status.this_mac.name, *+self.meter.origins}
            self.meter.is_throttled = any(
                stats.running and endpoints & set(deployment.plan.nodes)
                for deployment in status.deployments
                if deployment.state == "ready"
                for stats in deployment.tallies
            )
            self._end_outage_on_progress()
            self.meter.tick(time.monotonic())
            self._context.changes.notify()
            await asyncio.sleep(_TICK_S)

    def _enter(self, state: TransferState, problem: Problem | None = None) -> None:
        self.state, self.problem = state, problem
        self.meter.reset_rate()
        self._context.changes.notify()

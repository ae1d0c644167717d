"""All transfers to this Mac. Except for those of a deployment, they resume after a restart."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.inventory import Transfer
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.local.store import LocalStore, explain_disk_errors
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol.model_files import TransferRequest
from thunderloom.protocol.model_store import ControlTransfer
from thunderloom.protocol.stored import read_stored, stored_as, write_stored
from thunderloom.store.sources import FileSources
from thunderloom.store.transfer_job import TransferContext, TransferJob

_log = logging.getLogger(__name__)


class _Saved(Frozen):
    id: str
    order: TransferRequest
    paused: bool


@stored_as("transfers.json")
class _SavedTransfers(Frozen):
    version: Literal[1] = 1
    transfers: tuple[_Saved, ...] = ()


class TransferManager:
    def __init__(
        self,
        file: Path,
        store: LocalStore,
        sources: FileSources,
        status: Callable[[], Status],
        changes: ChangeNotifier,
    ) -> None:
        self.blocked_by: ThunderloomError | None = None  # while set, no transfer starts
        self._file = file
        self._context = TransferContext(store, sources, status, changes, set(), self._pending_bytes)
        self._saved = read_stored(file, _SavedTransfers) or _SavedTransfers()
        self._jobs = {
            each.id: TransferJob(
                each.order, self._context, each.id, "paused" if each.paused else "waiting"
            )
            for each in self._saved.transfers
        }

    @property
    def jobs(self) -> list[TransferJob]:
        return [job for job in self._jobs.values() if not job.is_done]

    async def run(self) -> None:
        """Resume the saved transfers, and drop each transfer as it finishes."""
        try:
            if self._jobs:
                await self._resume_saved(self.jobs)
            while await self._context.changes.until(lambda: len(self.jobs) < len(self._jobs)):
                self._jobs = {job.id: job for job in self.jobs}
                self._save()
        finally:
            await asyncio.gather(*(job.pause() for job in self.jobs))

    async def start(self, order: TransferRequest) -> Transfer | None:
        """Start a transfer, or resume an identical one. None if the files are already here."""
        copy = await asyncio.to_thread(self._context.store.find, order.source)
        if copy and copy.held >= (order.names or copy.manifest.names):
            return None
        job = TransferJob(order, self._context)
        await job.check()
        wanted = (order.source, order.names)
        persistent = (other for other in self.jobs if other.order.purpose != "deployment")
        job = next((o for o in persistent if (o.order.source, o.order.names) == wanted), job)
        self._run(job)
        self._save()
        return job.describe(self._context.status().this_mac.name)

    async def run_for_deployment(
        self, orders: Sequence[TransferRequest]
    ) -> AsyncGenerator[float, None]:
        """Yield the fraction done. The transfers stop when this stream is closed."""
        jobs = [TransferJob(order, self._context) for order in orders]
        for job in jobs:
            await job.check()

        def progress() -> float:
            for job in jobs:
                if job.state == "failed" and job.problem:
                    raise ThunderloomError(job.problem)
                if job.id not in self._jobs and not job.is_done:
                    cause = f"The transfer of {job.order.source.name} was cancelled."
                    raise ThunderloomError.of("stopped", cause, "Run the model again.")
            if all(job.is_done for job in jobs):
                return 1.0
            done_bytes = sum(job.meter.done_bytes for job in jobs)
            return min(0.999, done_bytes / max(1, sum(job.meter.total_bytes for job in jobs)))

        try:
            for job in jobs:
                self._run(job)
            async for fraction in self._context.changes.snapshots(progress):
                yield fraction
                if fraction == 1:
                    return
        finally:
            for job in jobs:
                self._jobs.pop(job.id, None)
            await asyncio.gather(*(job.pause() for job in jobs))

    async def control(self, message: ControlTransfer) -> None:
        """Pause, resume or cancel a transfer. Does nothing if it has already finished."""
        if (job := self._jobs.get(message.transfer)) is None:
            return
        if message.action == "cancel":
            await self.cancel(job)
        elif message.action == "pause" or job.state == "waiting":
            await job.pause()
        if message.action == "resume":
            self._run(job)
        self._save()

    async def cancel(self, job: TransferJob) -> None:
        await job.pause()
        self._jobs.pop(job.id, None)
        self._save()
        if not any(other.order.source == job.order.source for other in self.jobs):
            await asyncio.to_thread(self._clean_up, job.order.source)
        self._context.changes.notify()

    async def _resume_saved(self, restored: list[TransferJob]) -> None:
        await self._context.sources.await_peers()
        for job in restored:
            if job.state == "waiting":
                job.resume()
        for job in restored:
            if job.state == "paused":
                with suppress(ThunderloomError):
                    await job.check()  # to fill in its progress

    def _run(self, job: TransferJob) -> None:
        if self.blocked_by:
            raise self.blocked_by
        self._jobs[job.id] = job
        job.resume()

    def _clean_up(self, source: ModelSource) -> None:
        """Delete unfinished files, and the whole entry if it has no complete weight file."""
        if entry := self._context.store.entry(source):
            with explain_disk_errors(entry.folder):
                entry.discard_unfinished(entry.manifest.files)
                if not any(file.header and entry.checksum(file) for file in entry.manifest.files):
                    entry.delete()

    def _pending_bytes(self, excluded: ModelSource) -> int:
        others = (job for job in self.jobs if job.order.source != excluded)
        return sum(job.left_bytes for job in others if job.state == "running")

    def _save(self) -> None:
        persistent = tuple(
            _Saved(id=job.id, order=job.order, paused=job.state == "paused")
            for job in self.jobs
            if job.order.purpose != "deployment"
        )
        if persistent != self._saved.transfers:
            try:
                self._file.parent.mkdir(parents=True, exist_ok=True)
                write_stored(self._file, saved := _SavedTransfers(transfers=persistent))
                self._saved = saved
            except OSError as error:  # a full disk must not keep the user from making room
                _log.warning("The transfers could not be saved: %s", error)

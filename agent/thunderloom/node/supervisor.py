"""The workers on this Mac, and the memory promised to them."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from pathlib import Path

from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom.node.changes import Changes
from thunderloom.node.installation import require_unchanged_bundle
from thunderloom.node.lease import Lease
from thunderloom.node.machine import Machine
from thunderloom.node.model_supply import ModelSupply
from thunderloom.node.worker_process import WorkerProcess
from thunderloom.planner.memory import RUNTIME_BYTES, Footprint
from thunderloom.planner.moves import peak_bytes
from thunderloom.planner.validation import too_little_memory
from thunderloom.protocol.library import Provide
from thunderloom.protocol.peer import OfWorker, Reserve, Tell
from thunderloom.protocol.worker import Assignment, Brief, Progress, WorkerEvent

_EXIT_S = 8.0
_DRIFT = 0.05  # of usable memory: what other apps may have taken since the plan was checked
_OVERDRAFT = 0.1  # of usable memory: what a prediction may be out by


class Supervisor:
    def __init__(self, machine: Machine, log: Path, changes: Changes, models: ModelSupply) -> None:
        self._machine = machine
        self._log = log
        self._changes = changes
        self._models = models
        self._leases: dict[str, Lease] = {}  # by deployment, oldest first
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def reserved_bytes(self) -> dict[str, int]:
        return {key: lease.reserved_bytes for key, lease in self._leases.items()}

    @property
    def held_bytes(self) -> int:
        return sum(lease.held_bytes for lease in self._leases.values())

    async def prepare(self, files: Provide) -> AsyncGenerator[float, None]:
        """Fetch the files for a worker, yielding the progress. Raises if none could be started.

        The coordinator asks for this first. On an error here it waits, and counts no fault.
        """
        try:
            require_unchanged_bundle()
        except ThunderloomError as error:
            raise ThunderloomError(error.problems[0].on(files.node)) from None
        async with aclosing(self._models.provide(files)) as fractions:
            async for fraction in fractions:
                yield fraction

    async def host(self, job: Assignment) -> AsyncGenerator[WorkerEvent, None]:
        """Run a worker for as long as this stream is open and its lease is renewed."""
        await self._end_earlier(job)
        lease = self._admit(job)
        try:
            async with aclosing(lease.events()) as events:
                async for event in events:
                    yield event
        finally:
            lease.end()

    async def renew(self, worker: OfWorker) -> None:
        if lease := self._lease_of(worker):
            lease.vigil.renew()

    async def tell(self, message: Tell) -> None:
        """A message for an epoch that has ended is dropped."""
        if (lease := self._lease_of(message)) and lease.process:
            lease.process.tell(message.command)

    async def reserve(self, message: Reserve) -> None:
        lease = self._lease_of(message)
        if lease is None:
            raise ThunderloomError.of("stopped", "The worker has ended.", "Deploy again.")
        need = lease.need(message.replica)
        peak = peak_bytes(lease.need(lease.replica), need)
        self._require_room(lease, need + Footprint(kv_bytes=peak - need.total_bytes))
        lease.replica, lease.reserved_bytes = message.replica, max(peak, lease.reserved_bytes)
        self._changes.notify()

    async def await_exit(self, worker: OfWorker) -> None:
        await self._changes.until(lambda: not self._lease_of(worker), _EXIT_S)

    async def await_all_exits(self) -> None:
        await self._changes.until(lambda: not self._leases, _EXIT_S)

    def _lease_of(self, worker: OfWorker) -> Lease | None:
        lease = self._leases.get(worker.deployment)
        return lease if lease and lease.job.epoch == worker.epoch else None

    async def _end_earlier(self, job: Assignment) -> None:
        """Its coordinator may not have been able to: the link that it came by can be dead."""
        while earlier := self._leases.get(job.deployment):
            if earlier.job.epoch > job.epoch:
                cause = f"{job.node} already runs a later plan of this deployment."
                raise ThunderloomError.of("stopped", cause, "Deploy again.", job.node)
            earlier.end()
            await self._changes.until_other(partial(self._leases.get, job.deployment), earlier)

    def _admit(self, job: Assignment) -> Lease:
        lease = Lease(job)
        need = lease.need(job.replica)
        lease.is_wide = need.widened(job.spec).total_bytes <= self._require_room(lease, need)
        lease.reserved_bytes = lease.need(job.replica).total_bytes
        self._leases[job.deployment] = lease
        task = asyncio.create_task(self._keep(lease))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._changes.notify()
        return lease

    async def _keep(self, lease: Lease) -> None:
        try:
            start, overdraft = partial(self._start, lease), partial(self._overdraft, lease)
            await lease.live(start, overdraft, self._changes.notify)
        finally:
            del self._leases[lease.job.deployment]
            self._changes.notify()

    def _require_room(self, lease: Lease, need: Footprint) -> int:
        """Gives the free bytes. The coordinator's view of them may have been stale."""
        usable = self._machine.usable_bytes
        crowded = self._machine.load.crowded_bytes(usable)
        taken = sum(other.reserved_bytes for other in self._leases.values() if other is not lease)
        free_bytes = max(0, usable - taken - crowded)
        if need.total_bytes > free_bytes + min(crowded, _DRIFT * usable):
            raise ThunderloomError(too_little_memory(lease.job.node, need, free_bytes, crowded))
        return free_bytes

    def _overdraft(self, lease: Lease) -> Problem | None:
        """A worker that outgrows its promise is at fault; if the limit was lowered, the latest."""
        usable, node = self._machine.usable_bytes, lease.job.node
        taken = sum(self.reserved_bytes.values())
        if taken <= usable or lease is not next(reversed(self._leases.values())):
            taken = self.held_bytes if lease.held_bytes > lease.reserved_bytes else 0
            if taken <= usable * (1 + _OVERDRAFT) + RUNTIME_BYTES:
                return None
        cause = (
            f"{node} went over its memory limit: {format_bytes(taken)} of {format_bytes(usable)}."
        )
        fix = "Raise the limit, shorten the context, or move layers to another Mac."
        return Problem(code="memory", cause=cause, fix=fix, node=node)

    async def _start(self, lease: Lease) -> WorkerProcess:
        job, settings = lease.job, self._machine.settings
        files = Provide(spec=job.spec, replica=job.replica, node=job.node, internet=job.internet)
        async with aclosing(self._models.provide(files)) as fractions:
            async for fraction in fractions:
                lease.report(Progress(phase="downloading", fraction=fraction))
        draft = job.spec.draft if job.node == job.replica.leader else None
        brief = Brief(
            assignment=job,
            folder=await self._models.folder_of(job.spec),
            device=settings.device if job.device == "auto" else job.device,
            float32_fits=lease.is_wide,
            draft_folder=await self._models.folder_of(draft) if draft else None,
            fast_sync=settings.fast_sync,
            wired_memory=settings.wired_memory,
        )
        return await WorkerProcess.start(brief, self._log)

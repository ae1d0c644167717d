"""Starts the workers on this Mac, and accounts for the memory reserved for them."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import partial
from pathlib import Path

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import DevicePin
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.units import format_bytes
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.installation import require_unchanged_bundle
from thunderloom.node.machine import Machine
from thunderloom.planner.memory_model.footprint import RUNTIME_BYTES, Footprint
from thunderloom.planner.resharding import reshard_peak_bytes
from thunderloom.planner.validation import too_little_memory
from thunderloom.protocol.model_store import ProvideFiles
from thunderloom.protocol.peer import ReserveMemory, SendCommand, WorkerRef
from thunderloom.protocol.worker import (
    Assignment,
    ModelFolders,
    Progress,
    Ready,
    WorkerConfig,
    WorkerEvent,
)
from thunderloom.workers.lease import Lease
from thunderloom.workers.model_provider import ModelProvider
from thunderloom.workers.process import WorkerProcess
from thunderloom.workers.unchanged import require_unchanged

_EXIT_TIMEOUT_S = 8.0
_RECORD_DELAY_S = 5.0
_OTHER_APPS_MARGIN = 0.05  # of usable memory: what other apps took after the plan's check
_PREDICTION_MARGIN = 0.1  # of usable memory: the allowed error of a prediction


class Supervisor:
    def __init__(
        self,
        machine: Machine,
        log: Path,
        changes: ChangeNotifier,
        models: ModelProvider,
        is_called_for: Callable[[str, str], bool],
        embedding_bytes: Callable[[], int],
    ) -> None:
        """`is_called_for` says whether this Mac's records allow a deployment and coordinator."""
        self._is_called_for = is_called_for
        self._embedding_bytes = embedding_bytes  # reserved for embedding workers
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

    @property
    def ports(self) -> set[int]:
        return {lease.port for lease in self._leases.values() if lease.port}

    async def prepare(self, files: ProvideFiles) -> AsyncGenerator[float, None]:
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

    async def host(self, assignment: Assignment) -> AsyncGenerator[WorkerEvent, None]:
        """Run a worker for as long as this stream is open and its lease is renewed."""
        await self._require_called_for(assignment)
        await self._end_previous_worker(assignment)
        lease = self._admit(assignment)
        try:
            async with aclosing(lease.events()) as events:
                async for event in events:
                    if isinstance(event, Ready):
                        await asyncio.to_thread(require_unchanged, lease.folders, assignment.node)
                    yield event
        finally:
            lease.end()

    def end_uncalled_workers(self) -> None:
        for lease in self._uncalled():
            lease.end()

    async def renew_lease(self, worker: WorkerRef) -> None:
        if lease := self._lease_of(worker):
            lease.watchdog.renew()

    async def send_command(self, message: SendCommand) -> None:
        """Pass a command to a worker. One for an epoch that has ended is dropped."""
        if (lease := self._lease_of(message)) and lease.process:
            lease.process.send(message.command)

    async def reserve_memory(self, message: ReserveMemory) -> None:
        """Prepare for a move. If this raises, the coordinator starts new workers instead."""
        lease = self._lease_of(message)
        if lease is None:
            raise ThunderloomError.of("stopped", "The worker has ended.", "Run the model again.")
        await asyncio.to_thread(require_unchanged, lease.folders, lease.assignment.node)
        need = lease.footprint(message.replica)
        peak = reshard_peak_bytes(lease.footprint(lease.replica), need)
        self._require_memory(lease, need + Footprint(kv_bytes=peak - need.total_bytes))
        lease.replica, lease.reserved_bytes = message.replica, max(peak, lease.reserved_bytes)
        self._changes.notify()

    async def await_exit(self, worker: WorkerRef) -> None:
        await self._changes.until(lambda: not self._lease_of(worker), _EXIT_TIMEOUT_S)

    async def await_all_exits(self) -> None:
        await self._changes.until(lambda: not self._leases, _EXIT_TIMEOUT_S)

    def _lease_of(self, worker: WorkerRef) -> Lease | None:
        lease = self._leases.get(worker.deployment)
        fence = lease and (lease.assignment.coordinator, lease.assignment.epoch)
        return lease if fence == (worker.coordinator, worker.epoch) else None

    def _uncalled(self) -> list[Lease]:
        return [
            lease
            for lease in self._leases.values()
            if not self._is_called_for(lease.assignment.deployment, lease.assignment.coordinator)
        ]

    async def _require_called_for(self, assignment: Assignment) -> None:
        """The record may still be on its way, and the workers that it ends still hold memory."""
        is_called_for = partial(self._is_called_for, assignment.deployment, assignment.coordinator)
        if not await self._changes.until(is_called_for, _RECORD_DELAY_S):
            cause = f"{assignment.node} follows another coordinator, or the model was stopped."
            raise ThunderloomError.of("unreachable", cause, "Wait a moment.", assignment.node)
        await self._changes.until(lambda: not self._uncalled(), _EXIT_TIMEOUT_S)

    async def _end_previous_worker(self, assignment: Assignment) -> None:
        """End the deployment's previous worker, which a coordinator on a dead link cannot do."""
        while earlier := self._leases.get(assignment.deployment):
            is_own = earlier.assignment.coordinator == assignment.coordinator
            if is_own and earlier.assignment.epoch > assignment.epoch:
                cause = f"{assignment.node} already runs a later plan of this deployment."
                raise ThunderloomError.of("stopped", cause, "Run the model again.", assignment.node)
            earlier.end()
            await self._changes.until_other(
                partial(self._leases.get, assignment.deployment), earlier
            )

    def _admit(self, assignment: Assignment) -> Lease:
        lease = Lease(assignment)
        need = lease.footprint(assignment.replica)
        free_bytes = self._require_memory(lease, need)
        lease.float32_fits = need.widened(assignment.spec).total_bytes <= free_bytes
        lease.uses_float32 = lease.float32_fits and self._expects_cpu(assignment)
        lease.reserved_bytes = lease.footprint(assignment.replica).total_bytes
        self._leases[assignment.deployment] = lease
        task = asyncio.create_task(self._run_lease(lease))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._changes.notify()
        return lease

    def _device_pin(self, assignment: Assignment) -> DevicePin:
        return self._machine.settings.device if assignment.device == "auto" else assignment.device

    def _expects_cpu(self, assignment: Assignment) -> bool:
        """Only a CPU widens to float32. If a GPU fails the model's test, the lease is told."""
        pin, best = self._device_pin(assignment), self._machine.hardware.device
        return pin == "cpu" or (pin == "auto" and (best is None or best.device == "cpu"))

    async def _run_lease(self, lease: Lease) -> None:
        try:
            start, check_memory = (
                partial(self._start, lease),
                partial(self._check_memory_limit, lease),
            )
            await lease.run(start, check_memory, self._changes.notify)
        finally:
            del self._leases[lease.assignment.deployment]
            self._changes.notify()

    def _require_memory(self, lease: Lease, need: Footprint) -> int:
        """Check that `need` fits, since the coordinator's view may be stale. Returns free bytes."""
        usable = self._machine.usable_bytes
        other_apps = self._machine.load.other_apps_bytes(usable, self._machine.settings)
        taken = sum(other.reserved_bytes for other in self._leases.values() if other is not lease)
        free_bytes = max(0, usable - taken - self._embedding_bytes() - other_apps)
        if need.total_bytes > free_bytes + min(other_apps, _OTHER_APPS_MARGIN * usable):
            raise ThunderloomError(
                too_little_memory(lease.assignment.node, need, free_bytes, other_apps)
            )
        return free_bytes

    def _check_memory_limit(self, lease: Lease) -> Problem | None:
        """Why this worker must end for lack of memory, if it must.

        If the limit was lowered below the reservations, the newest worker ends. Otherwise it is
        the one that outgrew its reservation.
        """
        usable, node = self._machine.usable_bytes, lease.assignment.node
        taken = sum(self.reserved_bytes.values())
        if taken <= usable or lease is not next(reversed(self._leases.values())):
            taken = self.held_bytes if lease.held_bytes > lease.reserved_bytes else 0
            if taken <= usable * (1 + _PREDICTION_MARGIN) + RUNTIME_BYTES:
                return None
        cause = (
            f"{node} went over its memory limit: {format_bytes(taken)} of {format_bytes(usable)}."
        )
        fix = "Raise the limit, shorten the context, or move layers to another Mac."
        return Problem(code="memory", cause=cause, fix=fix, node=node)

    async def _start(self, lease: Lease) -> WorkerProcess:
        assignment, settings = lease.assignment, self._machine.settings
        files = ProvideFiles(
            spec=assignment.spec,
            replica=assignment.replica,
            node=assignment.node,
            internet=assignment.internet,
        )
        async with aclosing(self._models.provide(files)) as fractions:
            async for fraction in fractions:
                lease.report(Progress(phase="downloading", fraction=fraction))
        draft = assignment.spec.draft if assignment.node == assignment.replica.leader else None
        for source in assignment.spec.drafted_by(draft).sources:
            lease.folders[source] = await self._models.folder_of(source)
        config = WorkerConfig(
            assignment=assignment,
            folders=_folders(assignment.spec, lease),
            device=self._device_pin(assignment),
            float32_fits=lease.float32_fits,
            draft_folders=_folders(draft, lease) if draft else None,
            prefix_folder=str(self._machine.prefix_folder.path),
            fast_sync=settings.fast_sync,
            wired_memory=settings.wired_memory,
        )
        return await WorkerProcess.start(config, self._log)


def _folders(spec: ModelSpec, lease: Lease) -> ModelFolders:
    own = lease.folders[spec.source]
    if spec.base:
        return ModelFolders(model=lease.folders[spec.base], adapter=own)
    return ModelFolders(model=own)

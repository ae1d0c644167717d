"""One worker's lease on this Mac: its memory reservation, its process and its watchdog."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress

import psutil

from thunderloom.domain.model import ModelSource
from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.process_memory import process_bytes
from thunderloom.planner.memory_model.footprint import Footprint, footprints
from thunderloom.protocol.worker import (
    Assignment,
    Failed,
    Prepared,
    Progress,
    ProgressHeartbeat,
    Ready,
    WorkerEvent,
)
from thunderloom.workers.process import WorkerProcess
from thunderloom.workers.watchdog import CHECK_INTERVAL_S, Watchdog

_log = logging.getLogger(__name__)


class Lease:
    """A lease runs in its own task, so that it ends even if nobody reads its events."""

    def __init__(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self.replica = assignment.replica  # changes when the worker is resharded
        self.folders: dict[ModelSource, str] = {}  # those that the worker reads
        self.float32_fits = False
        self.uses_float32 = False
        self.reserved_bytes = 0
        self.process: WorkerProcess | None = None
        self.port: int | None = None  # on which the worker waits for its neighbour
        others = tuple(node for node in assignment.replica.nodes if node != assignment.node)
        self.watchdog = Watchdog(assignment.node, others, assignment.timeout_scale)
        self._weight_bytes = 0  # once they are loaded
        self._events: asyncio.Queue[WorkerEvent] = asyncio.Queue()  # an unread lease soon expires
        self._ending = asyncio.Event()

    @property
    def held_bytes(self) -> int:
        with suppress(psutil.Error):
            if self.process:
                return max(self._weight_bytes, process_bytes(self.process.pid))
        return 0

    def footprint(self, replica: Replica) -> Footprint:
        assignment = self.assignment
        need = footprints(assignment.spec, Plan(replicas=(replica,)), assignment.workload)[
            assignment.node
        ]
        return need.widened(assignment.spec) if self.uses_float32 else need

    def report(self, event: WorkerEvent) -> None:
        self._events.put_nowait(event)
        if isinstance(event, Failed):
            self._ending.set()

    def end(self) -> None:
        if self._ending.is_set():
            return
        cause = f"{self.assignment.node} ended its worker."
        problem = Problem(
            code="unreachable", cause=cause, fix="Wait a moment.", node=self.assignment.node
        )
        self.report(Failed(problem=problem))

    async def events(self) -> AsyncGenerator[WorkerEvent, None]:
        while not isinstance(event := await self._events.get(), Failed):
            yield event
        yield event

    async def run(
        self,
        start: Callable[[], Awaitable[WorkerProcess]],
        check_memory: Callable[[], Problem | None],
        on_change: Callable[[], None],
    ) -> None:
        """Start and watch the worker. Returns once its process has exited."""
        work = self._run_process(start, on_change), self._watch(check_memory)
        tasks = [asyncio.create_task(each) for each in work]
        try:
            await self._ending.wait()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            if self.process:
                await self.process.end(self.held_bytes)

    async def _run_process(
        self, start: Callable[[], Awaitable[WorkerProcess]], on_change: Callable[[], None]
    ) -> None:
        try:
            self.process = await start()
            self.report(Progress(phase="checking", pid=self.process.pid))
            async for event in self.process.events():
                if isinstance(event, ProgressHeartbeat):
                    self.watchdog.record_progress(event.allowed_s)
                    continue
                if isinstance(event, Prepared):
                    self.port = event.port
                if isinstance(event, Ready):
                    self.port = None
                    self._weight_bytes = event.weight_bytes
                if isinstance(event, Prepared | Ready):
                    self.uses_float32 = event.device.dtype == "float32"
                    self.reserved_bytes = self.footprint(self.replica).total_bytes
                    on_change()
                self.report(event)
        except Exception as error:
            if not isinstance(error, ThunderloomError):
                _log.exception("A worker could not be run")
                error = ThunderloomError.unexpected(error)
            self.report(Failed(problem=error.problems[0].on(self.assignment.node)))

    async def _watch(self, check_memory: Callable[[], Problem | None]) -> None:
        while True:
            await asyncio.sleep(CHECK_INTERVAL_S)
            if problem := check_memory():
                self.report(Failed(problem=problem))
            elif failed := self.watchdog.check(self._is_suspended()):
                self.report(failed)

    def _is_suspended(self) -> bool:
        with suppress(psutil.Error):
            if self.process:
                status = psutil.Process(self.process.pid).status()
                return bool(status == psutil.STATUS_STOPPED)
        return False

"""Runs this Mac's embedding workers, and accounts for the memory reserved for them."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil
from pydantic import TypeAdapter

from thunderloom.domain.embedding import Embeddings, EmbeddingSpec, EmbeddingWorker
from thunderloom.domain.model import ModelSource
from thunderloom.domain.node import Node
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.memory_model.embedding import embedding_footprint
from thunderloom.planner.validation import too_little_memory, why_unusable
from thunderloom.protocol import embedding as routes
from thunderloom.protocol.embedding import EmbeddingConfig, EmbeddingEvent, EmbedJob, JobDone
from thunderloom.protocol.route_table import RouteTable
from thunderloom.protocol.worker import Failed
from thunderloom.workers.process import WorkerProcess

_STALL_S = 600.0  # for one batch, which on a CPU can take minutes
_CHECK_S = 3.0
_JOBS_IN_PIPE = 64  # the rest wait in the agent, where a client that leaves takes its job along
_EVENTS: TypeAdapter[EmbeddingEvent] = TypeAdapter(EmbeddingEvent)


class _Worker:
    def __init__(self, spec: EmbeddingSpec, reserved_bytes: int) -> None:
        self.state = EmbeddingWorker(id=f"embedding-{secrets.token_hex(4)}", spec=spec)
        self.reserved_bytes = reserved_bytes
        self.process: WorkerProcess | None = None
        self.task: asyncio.Task[None] | None = None
        self.ended_by: Problem | None = None
        self.jobs: dict[int, asyncio.Future[Embeddings | Problem]] = {}
        self.room = asyncio.Semaphore(_JOBS_IN_PIPE)
        self.heard_s = time.monotonic()

    def end(self, problem: Problem) -> None:
        if self.task and self.ended_by is None:
            self.task.cancel()
        self.ended_by = self.ended_by or problem


class EmbeddingHost:
    def __init__(
        self,
        node: Callable[[], Node],
        log: Path,
        changes: ChangeNotifier,
        provide: Callable[[ModelSource], Awaitable[str]],
    ) -> None:
        """`provide` copies a model's files here from other Macs, and returns their folder."""
        self._node = node
        self._log = log
        self._changes = changes
        self._provide = provide
        self._workers: dict[str, _Worker] = {}  # by model
        self._failures: dict[str, Problem] = {}  # for jobs that come after their worker has gone
        self._numbers = count()

    @property
    def workers(self) -> tuple[EmbeddingWorker, ...]:
        return tuple(each.state for each in self._workers.values() if each.ended_by is None)

    @property
    def reserved_bytes(self) -> dict[str, int]:
        return {each.state.id: each.reserved_bytes for each in self._workers.values()}

    @property
    def held_bytes(self) -> int:
        held = 0
        for state in self.workers:
            with suppress(psutil.Error):  # a process's resident size may leave out GPU buffers
                resident = psutil.Process(state.pid).memory_info().rss if state.pid else 0
                held += max(resident, state.spec.weight_bytes * state.is_ready)
        return held

    def bind(self, routes_table: RouteTable) -> None:
        routes_table.on_call(routes.START_EMBEDDING, self._start)
        routes_table.on_call(routes.STOP_EMBEDDING, lambda spec: self._stop(spec.source.ref))
        routes_table.on_call(routes.RUN_JOB, self._run_job)

    async def run(self) -> None:
        """End a worker that has stalled, or for which this Mac no longer has room."""
        while True:
            await self._changes.next(_CHECK_S if self._workers else None)
            for worker in self._workers.values():
                if problem := self._reason_to_end(worker):
                    worker.end(problem)

    async def close(self) -> None:
        await asyncio.gather(*map(self._stop, list(self._workers)))

    async def _start(self, spec: EmbeddingSpec) -> None:
        model = spec.source.ref
        if model in self._workers and self._workers[model].ended_by:
            await self._stop(model)
        if model in self._workers:
            return
        node = self._node()
        need = embedding_footprint(spec, node)
        if need.total_bytes > (free_bytes := node.free_bytes()):
            problem = too_little_memory(node.name, need, free_bytes, node.other_apps_bytes)
            raise ThunderloomError(problem)
        self._workers[model] = worker = _Worker(spec, need.total_bytes)
        self._failures.pop(model, None)
        worker.task = asyncio.create_task(self._supervise(worker))
        await asyncio.sleep(0)  # a task that is cancelled before it starts would not clean up
        self._changes.notify()

    async def _stop(self, model: str) -> None:
        if (worker := self._workers.get(model)) and worker.task:
            cause = f"{worker.state.spec.name} was unloaded."
            worker.end(Problem(code="stopped", cause=cause, fix="Send the request again."))
            await asyncio.wait([worker.task])

    async def _run_job(self, job: EmbedJob) -> Embeddings:
        worker = self._workers.get(job.model)
        if worker is None:
            gone = Problem(code="stopped", cause="The model was unloaded.", fix="Try again.")
            raise ThunderloomError(self._failures.get(job.model, gone))
        await self._changes.until(lambda: worker.state.is_ready or worker.ended_by)
        await worker.room.acquire()
        if worker.ended_by:
            worker.room.release()
            raise ThunderloomError(worker.ended_by)
        assert worker.process, "it is ready"
        if not worker.jobs:
            worker.heard_s = time.monotonic()
        number = next(self._numbers)
        worker.jobs[number] = done = asyncio.Future[Embeddings | Problem]()
        done.add_done_callback(lambda _: worker.room.release())
        worker.process.send(job.model_copy(update={"number": number}))
        if isinstance(outcome := await asyncio.shield(done), Problem):
            raise ThunderloomError(outcome)
        return outcome

    async def _supervise(self, worker: _Worker) -> None:
        try:
            await self._follow(worker)
        except ThunderloomError as error:
            worker.ended_by = error.problems[0]
        except Exception as error:
            worker.ended_by = ThunderloomError.unexpected(error).problems[0]
        finally:
            cause, model = "The agent has ended.", worker.state.model
            worker.ended_by = worker.ended_by or Problem(code="stopped", cause=cause, fix="")
            self._failures[model] = worker.ended_by
            for done in worker.jobs.values():
                done.set_result(worker.ended_by)
            if worker.process:
                await worker.process.end(worker.reserved_bytes)
            del self._workers[model]
            self._changes.notify()

    async def _follow(self, worker: _Worker) -> None:
        spec, node = worker.state.spec, self._node()
        folder = await self._provide(spec.source)
        worker.process = await WorkerProcess.spawn(
            "thunderloom.engine.embedding", node.name, self._log
        )
        worker.process.send(
            EmbeddingConfig(spec=spec, folder=folder, node=node.name, device=node.settings.device)
        )
        worker.state = worker.state.model_copy(update={"pid": worker.process.pid})
        worker.heard_s = time.monotonic()
        async for event in worker.process.read(_EVENTS):
            worker.heard_s = time.monotonic()
            if isinstance(event, Failed):
                raise ThunderloomError(event.problem)
            if isinstance(event, JobDone):
                worker.jobs.pop(event.number).set_result(event.outcome)
            elif not worker.state.is_ready:
                worker.state = worker.state.model_copy(update={"is_ready": True})
                self._changes.notify()

    def _reason_to_end(self, worker: _Worker) -> Problem | None:
        node, name = self._node(), worker.state.spec.name
        is_working = worker.jobs or (worker.process and not worker.state.is_ready)
        if is_working and time.monotonic() > worker.heard_s + _STALL_S:
            cause = f"{name} has stalled on {node.name}."
            fix = "If it happens again, report it with the diagnostics."
            return Problem(code="worker", cause=cause, fix=fix, node=node.name)
        if sum(node.reserved_bytes.values()) > (node.usable_bytes or 0):
            cause = f"{node.name} no longer has the memory for {name}."
            return Problem(code="stopped", cause=cause, fix="Try again.", node=node.name)
        unusable = why_unusable(node.name, [node])
        return unusable and unusable.model_copy(update={"code": "stopped", "fix": "Try again."})

"""The deployment controller: feeds events to `step`, and keeps a task for each operation."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.operations import HandOver, Operation
from thunderloom.deploy.replica_set import ReplicaSet
from thunderloom.deploy.revisions import RevisionWatcher
from thunderloom.deploy.runner import OperationRunner
from thunderloom.deploy.state import Event, Faulted, Note, Settle, State, Unsuccessful, step
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.deployment import Deployment, DeploymentSpec, WorkerStatus
from thunderloom.domain.plan import describe_plan
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol.peer import ResolvedSpec
from thunderloom.protocol.worker import Failed

_log = logging.getLogger(__name__)


class DeploymentController:
    def __init__(
        self,
        state: State,
        context: ClusterContext,
        settle: Callable[[DeploymentSpec | None], None],
        hand_over: Callable[[HandOver], Awaitable[None]],
    ) -> None:
        self.state = state
        self.replica_set = ReplicaSet(context.peers, context.changes, self._on_fault)
        revisions = RevisionWatcher(
            context, lambda problem: self.note(Note("New revision unusable", problem, "warning"))
        )
        self.runner = OperationRunner(
            context, self.replica_set, revisions, lambda: self.state, self.dispatch, hand_over
        )
        self._context = context
        self._settle = settle
        self._running: dict[int, asyncio.Task[None]] = {}  # by the id of the operation
        self._tasks: set[asyncio.Task[None]] = set()  # also those that are being cancelled
        self._is_closed = False
        self._spawn(revisions.watch(lambda: self.state.last_good))

    def dispatch(self, event: Event) -> None:
        if self._is_closed:
            return
        before = self.state
        self.state, actions = step(before, event, time.monotonic())
        self._run_operations()
        if self.state.phase == "waiting" and self.state.problems != before.problems:
            self.replica_set.router.explain_wait(self.state.problems[0])
        for action in actions:
            if isinstance(action, Settle):
                self._settle(action.applied)
            else:
                self.note(action)
        self._context.changes.notify()

    def close(self, problem: Problem) -> Coroutine[None, None, None]:
        """End every request at once. Running the result ends the workers."""
        self._is_closed = True
        self.replica_set.router.close(problem)
        self.replica_set.samples.close(problem)
        for task in self._tasks:
            task.cancel()
        return self._end_workers()

    def note(self, note: Note) -> None:
        target, problem = self.state.target, note.problem
        details = problem.model_dump(include={"cause", "fix", "node"}) if problem else {}
        fields = {"cause": f"{target.name}: {describe_plan(target.plan)}."} | details
        event = ActivityEvent(
            time_s=time.time(), level=note.level, title=note.title, deployment=target.id, **fields
        )
        self._context.note(event)

    def describe(self) -> Deployment:
        state, progress = self.state, self.runner.fetch_progress
        replicas = [each for each in self.replica_set.replicas if not each.fault]
        workers = {node: item for each in replicas for node, item in each.workers.items()}

        def worker_on(node: str) -> WorkerStatus:
            found = workers.get(node) or WorkerStatus(node=node)
            fetching = {"phase": "downloading", "progress": progress.get(node)}
            return found.model_copy(update=fetching) if node in progress else found

        has_workers = state.phase not in ("waiting", "failed")
        specs = [state.target, *(each.resolved for each in replicas)]
        sources = (s for each in specs if isinstance(each, ResolvedSpec) for s in each.spec.sources)
        return Deployment(
            **state.target.spec_fields,
            state=state.phase,
            sees_pictures=isinstance(state.target, ResolvedSpec) and bool(state.target.spec.vision),
            sources=tuple(dict.fromkeys(sources)),
            workers=tuple(map(worker_on, state.target.plan.nodes)) if has_workers else (),
            transports=tuple(each.transport for each in replicas if each.transport),
            tallies=tuple(each.stats for each in replicas if each.stats),
            problems=state.problems,
            offer=state.offer,
        )

    def _run_operations(self) -> None:
        wanted = {id(each): each for each in (self.state.work, self.state.prefetch) if each}
        ended = [self._running.pop(key) for key in self._running.keys() - wanted]
        ended = [task for task in ended if task is not asyncio.current_task()]
        for task in ended:
            task.cancel()
        for key in wanted.keys() - self._running:
            self._running[key] = self._spawn(self._run(wanted[key], after=ended))

    async def _run(self, operation: Operation, after: list[asyncio.Task[None]]) -> None:
        if after:
            await asyncio.wait(after)
        try:
            outcome = await self.runner.run(operation)
        except Exception as error:
            if not isinstance(error, ThunderloomError):
                _log.exception("%s failed", type(operation).__name__)
                error = ThunderloomError.unexpected(error)
            outcome = Unsuccessful(
                operation, error.problems, is_serving=self.replica_set.is_serving
            )
        self.dispatch(outcome)

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _end_workers(self) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.replica_set.stop(await_exits=True)
        self.replica_set.samples.clear()

    def _on_fault(self, fault: Failed) -> None:
        self.dispatch(Faulted(fault, self.replica_set.router.finished))

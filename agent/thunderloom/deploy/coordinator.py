"""Keeps a controller for each deployment whose record names this Mac as its coordinator."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial
from typing import Any

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.controller import DeploymentController
from thunderloom.deploy.operations import HandOver
from thunderloom.deploy.records import Records
from thunderloom.deploy.state import Note, State, Wanted
from thunderloom.domain.comparison import NO_STAGE_LINKS, CompressionEffect, compressions_to_compare
from thunderloom.domain.deployment import Deployment, DeploymentSpec
from thunderloom.domain.metrics import StepSample
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.record import DeploymentRecord
from thunderloom.domain.request import Prefill
from thunderloom.planner import recovery
from thunderloom.planner.decision import choose_coordinator
from thunderloom.protocol import control, peer, worker
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.session import NOT_DEPLOYED

_MOVED = Problem(code="moved", cause="Another Mac now coordinates the model.", fix="Try again.")


class Coordinator:
    """It is outside the workers' per-token loop, and holds nothing that cannot be rebuilt."""

    def __init__(self, records: Records, context: ClusterContext) -> None:
        self._records = records
        self._context = context
        self._controllers: dict[str, DeploymentController] = {}  # by model
        self._wanted: dict[str, Wanted] = {}  # what each controller was last told
        self._failures: dict[str, tuple[int, Deployment]] = {}  # shown until the next revision
        self._closing: set[asyncio.Task[None]] = set()
        self._is_suspended = False

    @property
    def deployments(self) -> tuple[Deployment, ...]:
        live = (controller.describe() for controller in self._controllers.values())
        return *live, *(deployment for _, deployment in self._failures.values())

    def bind(self, routes: RouteTable) -> None:
        routes.on_call(peer.COORDINATE, self._coordinate)
        routes.on_stream(peer.GENERATE, self._generate)
        routes.on_call(peer.COUNT_TOKENS, self._count_tokens)
        routes.on_call(control.COMPARE, self._compare)
        routes.on_stream(control.SAMPLES, self._samples)

    def restore(self) -> None:
        """Resume what this Mac coordinated when its agent last ran."""
        for record in self._records.all:
            if spec := record.spec:
                absent = recovery.absent_nodes(spec.plan, self._context.status())
                why = recovery.restarting(spec.name)
                why = recovery.waiting_for_nodes(spec.name, absent) if absent else why
                self.follow(record, phase="waiting", awaits_nodes=True, problems=(why,))

    def follow(self, record: DeploymentRecord, epoch: int = 0, **initial: Any) -> None:
        """Start, update or end the model's controller. `initial` is for a new one's state."""
        model, status = record.model, self._context.status
        if self._failures.get(model, (record.revision,))[0] != record.revision:
            del self._failures[model]
            self._context.changes.notify()
        spec = record.spec if record.coordinator == self._context.peers.own_id else None
        controller = self._controllers.get(model)
        is_live = controller is not None and controller.state.phase != "failed"
        if controller and not (is_live and spec and controller.state.target.id == record.id):
            self._close(record, _MOVED if record.spec else NOT_DEPLOYED)
        if spec is None or self._is_suspended:
            return
        here = self._context.peers.own_name
        if model not in self._controllers:
            seen = status().deployment_of(model)
            epoch = max(epoch, seen.epoch if seen and record.applied else 0, spec.epoch - 1)
            target = spec.model_copy(update={"epoch": epoch, "coordinator": here})
            self._controllers[model] = DeploymentController(
                replace(State(here, target, "changing"), **initial),
                self._context,
                partial(self._settle, model),
                partial(self._hand_over, model),
            )
        wanted = Wanted(here, record.applied, record.pending, record.improvements)
        if wanted != self._wanted.get(model):
            self._wanted[model] = wanted
            self._controllers[model].dispatch(wanted)

    def abandon(self, record: DeploymentRecord) -> None:
        if record.model in self._controllers:
            self._close(record, NOT_DEPLOYED)

    async def suspend(self) -> None:
        """End every worker. Another Mac takes the next term, or this one resumes when it starts."""
        self._is_suspended = True
        for record in self._records.all:
            if record.model in self._controllers:
                self._close(record, _MOVED)
        await asyncio.gather(*self._closing)

    def _close(self, record: DeploymentRecord, problem: Problem) -> None:
        controller = self._controllers.pop(record.model)
        del self._wanted[record.model]
        if controller.state.phase == "failed" and not record.spec:
            self._failures[record.model] = record.revision, controller.describe()
            problem = controller.state.problems[0]
        self._closing.add(task := asyncio.create_task(controller.close(problem)))
        task.add_done_callback(self._closing.discard)
        self._context.changes.notify()

    def _settle(self, model: str, applied: DeploymentSpec | None) -> None:
        record = self._records.of(model)
        assert record, "a controller has a record"
        if record.pending == self._wanted[model].pending:  # or a later command has just come
            self._records.put(record := record.next_term(applied=applied, pending=None))
        self.follow(record)

    async def _hand_over(self, model: str, operation: HandOver) -> None:
        controller, context = self._controllers[model], self._context
        name = choose_coordinator(operation.candidates, operation.resolved.plan, context.status())
        await controller.replica_set.stop()
        record = self._records.of(model)
        assert record, "a controller has a record"
        successor = context.peers.endpoint_by_name(name)
        message = peer.Coordinate(
            record=record.next_term(coordinator=context.peers.id_of(name)),
            spec=operation.resolved.spec if record.pending and operation.is_change else None,
            epoch=controller.state.target.epoch,
            last_good=operation.last_good,
            rollback_problems=controller.state.rollback_problems,
            samples=controller.replica_set.samples.for_handover(),
        )
        await successor.call(peer.COORDINATE, message)
        controller.note(Note("Coordinator changed", recovery.coordinator_moved(name)))
        self._records.put(message.record)

    async def _coordinate(self, message: peer.Coordinate) -> Deployment | None:
        """The record would also arrive in a report. This is sooner, and spares some work."""
        model = message.record.model
        self._records.put(message.record)
        record = self._records.of(model)
        assert record, "it was just put"
        is_new, is_current = model not in self._controllers, record.order == message.record.order
        hints = dict(message) if is_current else {}
        initial = {name: hints[name] for name in hints.keys() & {"last_good", "rollback_problems"}}
        self.follow(record, message.epoch, **initial)
        if (controller := self._controllers.get(model)) is None:
            return None
        controller.runner.described = hints.get("spec")
        if is_new:
            controller.replica_set.samples.add(*message.samples)
        return controller.describe()

    def _generate(self, attempt: peer.Attempt) -> AsyncGenerator[peer.AttemptEvent, None]:
        controller = self._controller(attempt.deployment)
        state = controller.state
        why = state.problems[0] if state.phase == "waiting" else None
        return controller.replica_set.router.generate(attempt, why)

    async def _count_tokens(self, message: control.Generate) -> int:
        query = worker.Submit(request=message.request, only_count=True)
        router = self._controller(message.deployment).replica_set.router
        return (await router.query(query, Prefill)).prompt_tokens

    async def _compare(self, message: control.DeploymentRef) -> tuple[CompressionEffect, ...]:
        controller = self._controller(message.deployment)
        target = controller.state.target
        if not target.plan.has_stage_links:
            raise ThunderloomError(NO_STAGE_LINKS)
        kinds = compressions_to_compare(target.workload.tuning.compression)
        query = worker.Compare(compressions=kinds)
        return (await controller.replica_set.router.query(query, worker.Compared)).effects

    def _samples(
        self, message: control.WatchSamples
    ) -> AsyncGenerator[tuple[StepSample, ...], None]:
        controller = self._controller(message.deployment)
        return controller.replica_set.samples.watch(message.after_s)

    def _controller(self, deployment_id: str) -> DeploymentController:
        for controller in self._controllers.values():
            if controller.state.target.id == deployment_id:
                return controller
        raise ThunderloomError(_MOVED)

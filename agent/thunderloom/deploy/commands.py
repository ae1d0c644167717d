"""A person's commands, on the Mac that was asked. Each raises the revision of a model's record."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.records import Records
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.deployment import Deployment, DeploymentSpec, DeployRequest
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import describe_plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.record import DeploymentRecord, next_deployment_id
from thunderloom.planner.decision import decide
from thunderloom.protocol import control, peer
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.session import NOT_DEPLOYED

_STATUS_DELAY_S = 3.0  # how long a change on another Mac may take to reach this Mac's status
_EXIT_DELAY_S = 10.0


class DeploymentCommands:
    def __init__(
        self,
        records: Records,
        context: ClusterContext,
        make_room: Callable[[DeployRequest, ModelSpec], Awaitable[None]],
    ) -> None:
        self._make_room = make_room
        self._records = records
        self._context = context
        self._deploying = asyncio.Lock()

    def bind(self, routes: RouteTable) -> None:
        routes.on_call(control.DEPLOY, self._deploy)
        routes.on_call(control.STOP, self._stop)
        routes.on_call(control.SET_IMPROVEMENTS, self._set_improvements)

    async def load(self, request: DeployRequest, model: ModelSpec) -> Deployment:
        """Deploy on demand. That never changes what a person has deployed."""
        return await self._apply(request, model, on_demand=True)

    async def unload(self, deployment_id: str, reason: str) -> None:
        deployment = self._context.status().deployment(deployment_id)
        if deployment and not self._is_by_hand(deployment.model):
            await self._end(deployment, "Unloaded", f"{deployment.name}. {reason}")

    async def _deploy(self, request: DeployRequest) -> Deployment:
        model = await self._context.describe(request)
        await self._make_room(request, model)
        return await self._apply(request, model, on_demand=False)

    async def _apply(self, request: DeployRequest, model: ModelSpec, on_demand: bool) -> Deployment:
        context = self._context
        async with self._deploying:
            await context.changes.until(
                lambda: not context.status().has_ending_workers, _EXIT_DELAY_S
            )
            record = await self._record_for(request, model, on_demand)
            assert record.spec
            model = model.drafted_for(
                record.spec.workload.tuning, model.draft if request.tuning.draft_model else None
            )
            own = context.status().deployment_of(record.model)
            if own and on_demand and self._is_by_hand(record.model):
                return own
            coordinator = context.peers.endpoint(record.coordinator)
            started = await coordinator.call(
                peer.COORDINATE, peer.Coordinate(record=record, spec=model)
            )
            self._records.put(record)

            def shown() -> Deployment | None:
                found = context.status().deployment_of(record.model)
                return found if found and found.epoch >= (started or found).epoch else None

            await context.changes.until(shown, _STATUS_DELAY_S)
        if deployment := started or shown():
            return deployment
        cause = f"{model.name} was stopped at another Mac at the same moment."
        raise ThunderloomError.of("stopped", cause, "Run the model again.")

    async def _record_for(
        self, request: DeployRequest, model: ModelSpec, on_demand: bool
    ) -> DeploymentRecord:
        peers, status, ref = self._context.peers, self._context.status(), model.source.ref
        decision = await asyncio.to_thread(decide, request, model, status)
        before, running = self._records.of(ref), status.deployment_of(ref)
        is_live = before is not None and before.spec is not None
        spec = DeploymentSpec(
            id=next_deployment_id(ref, before),
            epoch=running.epoch + 1 if running and is_live else 1,
            model=ref,
            started_by=peers.own_name,
            on_demand=on_demand,
            **vars(decision),
            **request.model_dump(include={"device", "allow_slow_device", "improvements"}),
        )
        online = {node.id for node in status.nodes if node.online}
        stays = before and is_live and before.coordinator in online
        nodes = before.nodes if before and is_live else {}
        return self._revised(
            ref,
            id=spec.id,
            pending=spec,
            improvements=request.improvements,
            coordinator=before.coordinator if before and stays else peers.id_of(spec.coordinator),
            nodes=nodes
            | {node.name: node.id for node in status.nodes if node.name in spec.plan.nodes},
        )

    async def _stop(self, message: control.DeploymentRef) -> None:
        if deployment := self._context.status().deployment(message.deployment):
            cause = f"{deployment.name}: {describe_plan(deployment.plan)}."
            await self._end(deployment, "Stopped", cause)

    async def _end(self, deployment: Deployment, title: str, cause: str) -> None:
        """The record carries the stop to any Mac that is away, and each Mac ends its own worker."""
        context = self._context
        self._records.put(self._revised(deployment.model, applied=None, pending=None, nodes={}))
        context.note(
            ActivityEvent(
                time_s=time.time(), level="info", title=title, cause=cause, deployment=deployment.id
            )
        )
        await context.changes.until(lambda: self._has_spread(deployment), _EXIT_DELAY_S)

    def _is_by_hand(self, model: str) -> bool:
        record = self._records.of(model)
        return bool(record and record.spec and not record.spec.on_demand)

    async def _set_improvements(self, message: control.SetImprovements) -> None:
        deployment = self._context.status().deployment(message.deployment)
        if deployment is None or not deployment.is_live:
            raise ThunderloomError(NOT_DEPLOYED)
        self._records.put(self._revised(deployment.model, improvements=message.improvements))

        def is_shown() -> bool:
            now = self._context.status().deployment(deployment.id)
            return now is None or now.improvements == message.improvements

        await self._context.changes.until(is_shown, _STATUS_DELAY_S)

    def _revised(self, model: str, **changes: Any) -> DeploymentRecord:
        own_id = self._context.peers.own_id
        blank = DeploymentRecord(model=model, id="", revision=0, author=own_id, coordinator=own_id)
        return (self._records.of(model) or blank).revised(
            own_id, time.time_ns() // 10**6, **changes
        )

    def _has_spread(self, stopped: Deployment) -> bool:
        """Whether every online Mac has the stop, or a later command, and its worker has exited."""
        own, status = self._records.of(stopped.model), self._context.status()
        reports = self._context.peers.online_reports().values()
        theirs = (r for report in reports for r in report.records if r.model == stopped.model)
        if own is None or own.spec:
            return True
        is_reserved = any(stopped.id in node.reserved_bytes for node in status.nodes)
        is_shown = status.deployment(stopped.id) is not None
        return not (is_reserved or is_shown) and all(r.command >= own.command for r in theirs)

"""The routes by which any Mac starts, uses and stops a deployment. They lead to its coordinator."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress

from thunderloom.cluster.peers import Peers
from thunderloom.deploy.coordinator import NOT_DEPLOYED
from thunderloom.domain.deployment import Deployment, DeploymentSpec, DeployRequest
from thunderloom.domain.metrics import StepSample
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import ReplyEvent
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.decision import decide
from thunderloom.planner.draft_model import unreadable_draft
from thunderloom.protocol import control, peer
from thunderloom.protocol.route import Call, Endpoint, In, Out
from thunderloom.protocol.route_table import RouteTable
from thunderloom.serving.session import run_session
from thunderloom.store.service import StoreService

_STATUS_DELAY_S = 3.0  # how long a change on another Mac may take to reach this Mac's status


class DeploymentFrontend:
    """Plans a new deployment, and forwards all else to the coordinator, following handovers."""

    def __init__(
        self,
        status: Callable[[], Status],
        peers: Peers,
        changes: ChangeNotifier,
        store: StoreService,
    ) -> None:
        self._status = status
        self._peers = peers
        self._changes = changes
        self._store = store
        self._changing = asyncio.Lock()
        self._pending_stops: dict[str, str] = {}  # deployment id -> offline coordinator's id

    def bind(self, routes: RouteTable) -> None:
        routes.on_call(control.DESCRIBE, lambda message: self._store.describe(message.model))
        routes.on_call(control.DEPLOY, self._deploy)
        routes.on_call(control.STOP, self._stop)
        routes.on_stream(control.GENERATE, self._generate)
        routes.on_stream(control.SAMPLES, self._samples)
        routes.on_call(control.COUNT_TOKENS, lambda m: self._forward(m, control.COUNT_TOKENS, m))
        routes.on_call(control.COMPARE, lambda m: self._forward(m, control.COMPARE, m))
        routes.on_call(
            control.SET_IMPROVEMENTS, lambda m: self._forward(m, control.SET_IMPROVEMENTS, m)
        )
        routes.on_call(control.CANCEL, lambda m: self._forward(m, control.CANCEL, m))

    async def describe(self, requested: DeploymentSpec | DeployRequest) -> ModelSpec:
        """The model's spec, with that of its draft model attached."""
        tuning = (
            requested.workload.tuning if isinstance(requested, DeploymentSpec) else requested.tuning
        )
        spec = await self._store.describe(requested.model)
        try:
            draft = await self._store.describe(tuning.draft_model) if tuning.draft_model else None
        except ThunderloomError as error:
            raise ThunderloomError(*map(unreadable_draft, error.problems)) from error
        return spec.drafted_by(draft)

    async def deliver_pending_stops(self) -> None:
        """Deliver the stops that offline coordinators missed, until cancelled.

        Otherwise a coordinator that comes back would restore a stopped deployment.
        """

        def due() -> list[str]:
            online = self._peers.online_reports()
            return [
                deployment_id
                for deployment_id, owner in self._pending_stops.items()
                if owner in online
            ]

        while await self._changes.until(due):
            message = control.DeploymentRef(deployment=due()[0])
            owner = self._pending_stops.pop(message.deployment)
            with suppress(ThunderloomError):
                await self._peers.endpoint(owner).call(control.STOP, message)

    async def _deploy(self, request: DeployRequest) -> Deployment:
        spec = await self.describe(request)
        async with self._changing:
            status = self._status()
            decision = await asyncio.to_thread(decide, request, spec, status)
            old = status.deployment_of(spec.source.ref)
            resolved = peer.ResolvedSpec(
                id=old.id if old else secrets.token_hex(4),
                epoch=old.epoch + 1 if old else 1,
                model=spec.source.ref,
                spec=spec,
                started_by=status.this_mac.name,
                **vars(decision),
                **request.model_dump(include={"device", "allow_slow_device", "improvements"}),
            )
            if old and not old.is_live:
                await self._stop(control.DeploymentRef(deployment=old.id))
                self._pending_stops.pop(old.id, None)  # the new deployment supersedes it
            owner = self._peers.endpoint_by_name(
                old.coordinator if old and old.is_live else resolved.coordinator
            )
            deployment = await self._call(owner, peer.COORDINATE, resolved)
            await self._changes.until(lambda: self._is_in_status(deployment), _STATUS_DELAY_S)
        return deployment

    async def _stop(self, message: control.DeploymentRef) -> None:
        deployment_id = message.deployment
        status = self._status()
        deployment = status.deployment(deployment_id)
        if deployment is None:
            return
        coordinator = status.node(deployment.coordinator)
        if coordinator and coordinator.online:
            await self._forward(message, control.STOP, message)
        else:
            self._peers.forget_deployment(deployment_id)  # its workers ended with their leases
            self._pending_stops |= {deployment_id: coordinator.id} if coordinator else {}
        await self._changes.until(lambda: self._is_gone(deployment_id), _STATUS_DELAY_S)

    def _generate(self, message: control.Generate) -> AsyncGenerator[ReplyEvent, None]:
        return run_session(message, self._coordinator(message), self._successor)

    async def _samples(
        self, message: control.WatchSamples
    ) -> AsyncGenerator[tuple[StepSample, ...], None]:
        coordinator = self._coordinator(message)
        while True:
            try:
                async with aclosing(coordinator.stream(control.SAMPLES, message)) as batches:
                    async for batch in batches:
                        yield batch
                        message = message.model_copy(update={"after_s": batch[-1].ended_s})
                return
            except ThunderloomError as error:
                coordinator = self._successor(error)

    async def _forward(
        self, about: control.DeploymentRef, route: Call[In, Out], message: In
    ) -> Out:
        return await self._call(self._coordinator(about), route, message)

    async def _call(self, coordinator: Endpoint, route: Call[In, Out], message: In) -> Out:
        while True:
            try:
                return await coordinator.call(route, message)
            except ThunderloomError as error:
                coordinator = self._successor(error)

    def _successor(self, error: ThunderloomError) -> Endpoint:
        """The new coordinator, if the error says that the role has moved. Otherwise raise it."""
        if error.code != "moved":
            raise error
        return self._peers.endpoint_by_name(error.problems[0].node or "")

    def _is_in_status(self, deployment: Deployment) -> bool:
        reported = self._status().deployment(deployment.id)
        return reported is not None and reported.epoch >= deployment.epoch

    def _is_gone(self, deployment_id: str) -> bool:
        status = self._status()
        reserved = any(deployment_id in node.reserved_bytes for node in status.nodes)
        return status.deployment(deployment_id) is None and not reserved

    def _coordinator(self, message: control.DeploymentRef) -> Endpoint:
        deployment = self._status().deployment(message.deployment)
        if deployment is None:
            raise ThunderloomError(NOT_DEPLOYED)
        return self._peers.endpoint_by_name(deployment.coordinator)

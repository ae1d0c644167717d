"""The deployments that this agent coordinates. It is outside the workers' per-token loop."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.controller import DeploymentController
from thunderloom.deploy.restore import SavedDeployments, SupersededError, await_planned_nodes
from thunderloom.deploy.runtime import DeploymentRuntime
from thunderloom.domain.comparison import NO_STAGE_LINKS, CompressionEffect, compressions_to_compare
from thunderloom.domain.deployment import Deployment, DeploymentSpec
from thunderloom.domain.metrics import StepSample
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.request import Prefill, Request
from thunderloom.planner.recovery import coordinator_moved
from thunderloom.protocol import control, peer, worker
from thunderloom.protocol.control import Cancel, DeploymentRef, Generate
from thunderloom.protocol.home import Home
from thunderloom.protocol.route_table import RouteTable

NOT_DEPLOYED = Problem(
    code="stopped", cause="The model was stopped.", fix="Deploy it again to continue."
)

_HANDOVER_OVERLAP_S = 1.5  # keep reporting this long after a handover, until all hear the successor
_LIVE_FIELDS = {"epoch", "improvements"}  # these change without a new plan being applied


class Coordinator:
    """Owns one `DeploymentController` for each deployment, and serves the routes to them."""

    def __init__(self, home: Home, context: ClusterContext) -> None:
        self._context = context
        self._saved = SavedDeployments(home)
        self._controllers: dict[str, DeploymentController] = {}

    @property
    def deployments(self) -> tuple[Deployment, ...]:
        return tuple(controller.runtime.describe() for controller in self._controllers.values())

    def bind(self, routes: RouteTable) -> None:
        routes.on_call(peer.COORDINATE, self._coordinate)
        routes.on_call(peer.TAKE_OVER, self._take_over)
        routes.on_stream(peer.GENERATE, self._generate)
        routes.on_call(control.STOP, self._stop)
        routes.on_call(control.COUNT_TOKENS, self._count_tokens)
        routes.on_call(control.COMPARE, self._compare)
        routes.on_call(control.SET_IMPROVEMENTS, self._set_improvements)
        routes.on_call(control.CANCEL, self._cancel)
        routes.on_stream(control.SAMPLES, self._samples)

    def restore(self) -> None:
        for deployment_spec in self._saved.loaded:
            self._restore(deployment_spec)

    async def suspend(self) -> None:
        """End every worker. The deployments are restored when this agent starts again."""
        name = self._context.status().this_mac.name
        cause = f"Thunderloom has quit on {name}, which coordinated the model."
        problem = Problem(code="stopped", cause=cause, fix="Open it again, or deploy again.")
        await asyncio.gather(
            *(controller.stop(problem) for controller in self._controllers.values())
        )

    def _restore(self, deployment_spec: DeploymentSpec) -> None:
        async def await_nodes() -> peer.ResolvedSpec:
            try:
                return await await_planned_nodes(controller.runtime, deployment_spec, self._context)
            except SupersededError:
                self._drop(controller)
                raise asyncio.CancelledError from None

        own = self._context.status().this_mac.name
        deployment_spec = deployment_spec.model_copy(update={"coordinator": own})
        controller = self._new_controller(deployment_spec)
        controller.restore(deployment_spec, await_nodes)

    async def _coordinate(self, resolved: peer.ResolvedSpec) -> Deployment:
        controller = await self._controller_after_handover(resolved.id)
        if controller is None or not controller.runtime.describe().is_live:
            controller = self._new_controller(resolved)
        controller.apply(resolved)
        return controller.runtime.describe()

    async def _take_over(self, handover: peer.CoordinatorHandover) -> None:
        if old := self._controllers.get(handover.last_good.id):
            await old.stop(NOT_DEPLOYED)
        deployment_spec = handover.last_good.model_copy(update={"epoch": handover.epoch})
        self._new_controller(deployment_spec).take_over(handover)

    async def _stop(self, message: DeploymentRef) -> None:
        if controller := await self._controller_after_handover(message.deployment):
            controller.runtime.record_event("Stopped")
            controller.applied = None
            try:
                await asyncio.shield(controller.stop(NOT_DEPLOYED))
            finally:
                self._drop(controller)

    async def _generate(
        self, message: peer.GenerateRequest
    ) -> AsyncGenerator[peer.GenerateEvent, None]:
        runtime = self._runtime(message) if message.resume else self._accepting_runtime(message)
        resume = message.resume or worker.ResumeState()
        parts = runtime.replica_set.router.generate(message.request, resume)
        async with aclosing(parts):
            async for part in parts:
                if isinstance(part, worker.Ended):
                    yield peer.SequenceFinished(ended=part, plan=runtime.served_plan)
                elif not isinstance(part, worker.Compared | worker.Rejected):
                    yield part

    async def _count_tokens(self, message: Generate) -> int:
        query = worker.Submit(request=message.request, only_count=True)
        router = self._accepting_runtime(message).replica_set.router
        return (await router.query(query, Prefill)).prompt_tokens

    async def _compare(self, message: DeploymentRef) -> tuple[CompressionEffect, ...]:
        runtime = self._accepting_runtime(message)
        if not runtime.target.plan.has_stage_links:
            raise ThunderloomError(NO_STAGE_LINKS)
        kinds = compressions_to_compare(runtime.target.workload.tuning.compression)
        query = worker.Compare(request_id=Request(prompt="").id, compressions=kinds)
        return (await runtime.replica_set.router.query(query, worker.Compared)).effects

    async def _set_improvements(self, message: control.SetImprovements) -> None:
        self._runtime(message).set_improvements(message.improvements)
        self._save()

    async def _cancel(self, message: Cancel) -> None:
        self._runtime(message).replica_set.router.cancel(message.request_id)

    def _samples(
        self, message: control.WatchSamples
    ) -> AsyncGenerator[tuple[StepSample, ...], None]:
        return self._runtime(message).replica_set.samples.watch(message.after_s)

    def _new_controller(self, deployment_spec: DeploymentSpec) -> DeploymentController:
        def on_spec_change() -> None:
            if controller.successor:
                asyncio.get_running_loop().call_later(_HANDOVER_OVERLAP_S, self._drop, controller)
            self._save()

        controller = self._controllers[deployment_spec.id] = DeploymentController(
            deployment_spec, self._context, on_spec_change
        )
        return controller

    def _drop(self, controller: DeploymentController) -> None:
        self._controllers = {
            key: other for key, other in self._controllers.items() if other is not controller
        }
        controller.runtime.replica_set.samples.clear()
        self._save()

    def _save(self) -> None:
        self._saved.save(
            DeploymentSpec(
                **controller.applied.spec_fields
                | controller.runtime.target.model_dump(include=_LIVE_FIELDS)
            )
            for controller in self._controllers.values()
            if controller.applied
        )
        self._context.changes.notify()

    async def _controller_after_handover(self, deployment_id: str) -> DeploymentController | None:
        """The deployment's controller, after any handover in progress. Raises if the role moved."""
        if controller := self._controllers.get(deployment_id):
            async with controller.handover_lock:
                if controller.successor:
                    raise ThunderloomError(coordinator_moved(controller.successor))
        return controller

    def _accepting_runtime(
        self, message: DeploymentRef | peer.GenerateRequest
    ) -> DeploymentRuntime:
        """Refuse new requests while the deployment is waiting, since that may last indefinitely."""
        runtime = self._runtime(message)
        if runtime.state == "waiting":
            raise ThunderloomError(*runtime.problems)
        return runtime

    def _runtime(self, message: DeploymentRef | peer.GenerateRequest) -> DeploymentRuntime:
        controller = self._controllers.get(message.deployment)
        if controller is None:
            raise ThunderloomError(NOT_DEPLOYED)
        if controller.successor:
            raise ThunderloomError(coordinator_moved(controller.successor))
        return controller.runtime

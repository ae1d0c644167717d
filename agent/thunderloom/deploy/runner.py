"""Carries out a deployment's operations. It decides nothing: each outcome goes back to `step`."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress

from thunderloom.deploy import operations as op
from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.replica_set import ReplicaSet
from thunderloom.deploy.revisions import RevisionWatcher
from thunderloom.deploy.state import Event, Offered, State, Succeeded, Unsuccessful
from thunderloom.deploy.supervision import Supervision
from thunderloom.domain.deployment import DeploymentSpec, PlanOffer
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner import recovery
from thunderloom.protocol import model_store
from thunderloom.protocol.peer import ResolvedSpec

_PEER_REPORTS_S = 5.0  # for the other Macs to say what has happened while this one was away


class OperationRunner:
    def __init__(
        self,
        context: ClusterContext,
        replica_set: ReplicaSet,
        revisions: RevisionWatcher,
        state: Callable[[], State],
        dispatch: Callable[[Event], None],
        hand_over: Callable[[op.HandOver], Awaitable[None]],
    ) -> None:
        self.fetch_progress: dict[str, float] = {}
        self.described: ModelSpec | None = None  # by the Mac that gave the latest command
        self._context = context
        self._replica_set = replica_set
        self._revisions = revisions
        self._hand_over = hand_over
        self._supervision = Supervision(
            context, replica_set, revisions, state, lambda offer: dispatch(Offered(offer))
        )
        self._seen = context.status()  # the cluster for which a plan was last sought
        self._has_awaited_peers = False

    async def run(self, operation: op.Operation) -> Event:
        match operation:
            case op.Prefetch(spec):
                resolved = await self._resolve(spec)
                await self._fetch(resolved, internet=not spec.on_demand)
                return Succeeded(operation, resolved)
            case op.Restore():
                return await self._restore(operation)
            case op.Replan():
                return Succeeded(operation, await self._replan(operation))
            case op.Fetch():
                return await self._fetch_from_peers(operation)
            case op.Supervise():
                return Succeeded(operation, await self._supervision.run())
            case op.Start(resolved, options):
                await self._replica_set.reconcile(resolved, self._context.status(), options)
            case op.Wait():
                await self._wait(operation)
            case op.HandOver():
                await self._replica_set.retire_other_revision(operation.resolved.spec)
                await self._hand_over(operation)
        return Succeeded(operation)

    async def _resolve(self, spec: DeploymentSpec) -> ResolvedSpec:
        if isinstance(spec, ResolvedSpec):
            return spec
        described, self.described = self.described, None
        return ResolvedSpec(
            **spec.spec_fields, spec=described or await self._context.describe(spec)
        )

    async def _restore(self, operation: op.Restore) -> Event:
        """Macs restart at different speeds, so a plan without the missing ones is only offered."""
        context, spec = self._context, operation.spec
        if operation.awaits_nodes and not self._has_awaited_peers:
            self._has_awaited_peers = True
            await context.changes.until(
                lambda: all(node.online for node in context.status().nodes), _PEER_REPORTS_S
            )
        self._seen = seen = context.status()
        absent = recovery.absent_nodes(spec.plan, seen) if operation.awaits_nodes else []
        if not absent:
            return Succeeded(operation, await self._resolve(spec))
        offer = None
        with suppress(ThunderloomError):
            model = (await self._resolve(spec)).spec
            plan = await asyncio.to_thread(recovery.replan, model, [spec.plan], spec.workload, seen)
            offer = PlanOffer(
                plan=plan, reason=f"{spec.name} also fits without {', '.join(absent)}."
            )
        return Unsuccessful(operation, (recovery.waiting_for_nodes(spec.name, absent),), offer)

    async def _replan(self, operation: op.Replan) -> ResolvedSpec:
        last_good, restarts = operation.last_good, operation.restarts
        await asyncio.sleep(restarts.wait_s(time.monotonic()))
        suspects = last_good.plan.nodes if restarts.suspects_network else ()
        unresponsive = await self._context.find_unresponsive(suspects)
        self._seen = recovery.with_offline(self._context.status(), unresponsive)
        plan = await asyncio.to_thread(_best_plan, operation, self._seen)
        return last_good.model_copy(update={"plan": plan})

    async def _fetch_from_peers(self, operation: op.Fetch) -> Event:
        try:
            await self._fetch(operation.resolved, internet=False)
        except ThunderloomError as error:
            if revision := await self._revisions.look_now(operation.resolved):
                await self._replica_set.retire_other_revision(revision.resolved.spec)
                return Succeeded(operation, revision.resolved)
            offer = PlanOffer(plan=operation.resolved.plan, reason=error.problems[0].cause)
            return Unsuccessful(
                operation, error.problems, offer if error.code == "internet" else None
            )
        return Succeeded(operation)

    async def _wait(self, operation: op.Wait) -> None:
        await self._replica_set.stop()
        seen, last_good = self._seen, operation.last_good
        others = tuple(node.name for node in seen.nodes if node.online and node.role != "never")
        if seen.this_mac.settings.paused and others and last_good:
            with suppress(ThunderloomError):
                await self._hand_over(op.HandOver(others, last_good, last_good, is_change=False))
        await self._context.await_cluster_change(seen)

    async def _fetch(self, resolved: ResolvedSpec, internet: bool) -> None:
        async def fetch_on(node: str, replica: Replica) -> None:
            request = model_store.ProvideFiles(
                spec=resolved.spec, replica=replica, node=node, internet=internet
            )
            endpoint = self._context.peers.endpoint_by_name(node)
            try:
                async with aclosing(endpoint.stream(model_store.PROVIDE_FILES, request)) as steps:
                    async for fraction in steps:
                        self.fetch_progress[node] = fraction
                        self._context.changes.notify()
            finally:
                self.fetch_progress.pop(node, None)

        await self._context.peers.await_online(resolved.plan.nodes)
        try:
            async with asyncio.TaskGroup() as group:
                for replica in resolved.plan.replicas:
                    for node in replica.nodes:
                        group.create_task(fetch_on(node, replica))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


def _best_plan(operation: op.Replan, status: Status) -> Plan:
    model, workload = operation.last_good.spec, operation.last_good.workload
    preferred = [operation.last_good.plan, operation.applied_plan]
    with suppress(ThunderloomError):
        if unreliable := operation.restarts.unreliable_nodes:
            rest = recovery.with_offline(status, unreliable)
            return recovery.replan(model, preferred, workload, rest)
    return recovery.replan(model, preferred, workload, status)

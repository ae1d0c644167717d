"""The deployment controller: keeps one deployment running through plan changes and faults.

One task does all the work. Applying a new spec cancels that task, whatever it is doing, and starts
another.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.replica import StartOptions
from thunderloom.deploy.revisions import NewRevision, RevisionWatcher
from thunderloom.deploy.runtime import DeploymentRuntime
from thunderloom.domain.deployment import DeploymentSpec, PlanOffer
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner import recovery
from thunderloom.planner.decision import choose_coordinator
from thunderloom.protocol.peer import TAKE_OVER, CoordinatorHandover, ResolvedSpec

_STABLE_S = 3.0  # how long a Mac that has come back must stay online before it is used

_log = logging.getLogger(__name__)


class _HandedOverError(Exception):
    """Ends the controller's task, because another Mac now coordinates the deployment."""


class DeploymentController:
    """Decides what a deployment should run, and has its `DeploymentRuntime` carry that out."""

    def __init__(
        self, initial: DeploymentSpec, context: ClusterContext, on_spec_change: Callable[[], None]
    ) -> None:
        self.runtime = DeploymentRuntime(
            initial.model_copy(update={"epoch": initial.epoch - 1}), context
        )
        self.applied: DeploymentSpec | None = None  # the user's last spec that worked
        self.successor: str | None = None
        self.handover_lock = asyncio.Lock()
        self._context = context
        self._on_spec_change = on_spec_change
        self._last_good: ResolvedSpec | None = None  # what last ran successfully
        self._rollback_problems: tuple[Problem, ...] = ()  # why the last change failed
        self._task: asyncio.Task[None] | None = None
        self._revisions = RevisionWatcher(
            context, partial(self.runtime.record_event, "New revision unusable", level="warning")
        )

    def apply(self, resolved: ResolvedSpec) -> None:
        self.runtime.set_improvements(resolved.improvements)
        resolved, self._rollback_problems = self.runtime.set_target(resolved), ()
        self.runtime.restart_policy.clear()
        self.runtime.enter("changing" if self._last_good else "loading")
        self._replace_task(partial(self._change, resolved, resolved))

    def take_over(self, handover: CoordinatorHandover) -> None:
        self._last_good, self._rollback_problems = handover.last_good, handover.rollback_problems
        self.runtime.replica_set.samples.add(*handover.samples)
        self._set_applied(handover.applied)
        if handover.pending:
            self.apply(handover.pending)
        else:
            self.runtime.set_target(handover.last_good)
            self.runtime.enter("changing")
            self._replace_task(self._recover)

    def restore(
        self, applied: DeploymentSpec, await_nodes: Callable[[], Awaitable[ResolvedSpec]]
    ) -> None:
        """Resume a stored deployment. `await_nodes` returns when its Macs are back."""

        async def resume() -> None:
            self._last_good = await await_nodes()
            await self._recover()

        self.applied = self.runtime.target = applied
        self._replace_task(resume)

    async def stop(self, problem: Problem) -> None:
        self.runtime.close(problem)
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self.runtime.replica_set.stop(await_exits=True)

    def _replace_task(self, first: Callable[[], Awaitable[None]]) -> None:
        """Replace the controller's task with one that runs `first` and then supervises."""

        async def control(before: asyncio.Task[None] | None) -> None:
            if before:
                before.cancel()
                await asyncio.wait([before])
            watching = asyncio.create_task(self._revisions.watch(lambda: self._last_good))
            try:
                await first()
                await self._supervise()
            except _HandedOverError:
                pass
            except ThunderloomError as error:
                await self._fail(error)
            except Exception as error:
                _log.exception("A deployment failed")
                await self._fail(ThunderloomError.unexpected(error))
            finally:
                watching.cancel()

        if self._task:
            self._task.cancel()
        self._task = asyncio.create_task(control(self._task))

    async def _change(self, resolved: ResolvedSpec, applied: DeploymentSpec) -> None:
        """Switch to a new plan. If that fails, roll back to the last one that worked."""
        runtime, before = self.runtime, self._last_good
        try:
            resolved = await self._fetch_while_serving(resolved)
            if self._last_good and not self._holds_layers(resolved.plan):
                await runtime.replica_set.retire_other_revision(resolved.spec)
                await self._hand_over(resolved.plan.nodes, self._last_good, pending=resolved)
            await runtime.start(resolved, StartOptions())
        except ThunderloomError as error:
            if before:
                self._rollback_problems = error.problems
                runtime.record_event("Change undone", error.problems[0], "error")
            elif error.code == "busy":  # such as a Mac that must restart after an update
                self._last_good = resolved
                self._set_applied(applied)
            else:
                raise
            await self._recover()
        else:
            self._last_good = resolved
            self._set_applied(applied)
            runtime.enter("ready")
            runtime.record_event(_change_title(before, resolved))

    async def _fetch_while_serving(self, resolved: ResolvedSpec) -> ResolvedSpec:
        """Fetch the new plan's files.

        That can take hours, so the old plan's faults are still handled meanwhile.
        """
        runtime, changes = self.runtime, self._context.changes

        async def keep_serving() -> None:
            while await changes.until(lambda: runtime.replica_set.fault):
                await self._recover(pending=resolved)
                runtime.set_target(resolved)
                runtime.enter("changing")

        is_serving = runtime.replica_set.is_serving and not runtime.replica_set.fault
        try:
            async with asyncio.TaskGroup() as group:
                recovery_task = group.create_task(keep_serving()) if is_serving else None
                await runtime.fetch(resolved, internet=True)
                async with self.handover_lock:
                    if recovery_task:
                        recovery_task.cancel()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if runtime.target.epoch == resolved.epoch and runtime.state != "recovering":
            return resolved
        runtime.enter("changing")
        return runtime.set_target(resolved)

    async def _supervise(self) -> None:
        runtime = self.runtime
        while True:
            await self._context.changes.until(self._needs_action)
            if runtime.replica_set.fault or self._uses_paused_node():
                self._rollback_problems = ()
                await self._recover()
            elif not await self._context.changes.until(lambda: not self._needs_action(), _STABLE_S):
                await self._improve()

    def _needs_action(self) -> bool:
        if self.runtime.replica_set.fault or self._uses_paused_node():
            return True
        self.runtime.set_offer(self._find_improvement())
        is_automatic = self.runtime.target.improvements == "use" and not self._rollback_problems
        if revision := self._new_revision():
            is_automatic |= revision.is_automatic
        return is_automatic and self.runtime.offer is not None

    def _new_revision(self) -> NewRevision | None:
        """The watcher's finding, unless the deployment has changed over to it since."""
        found, last_good = self._revisions.found, self._last_good
        is_new = found and last_good and found.resolved.spec.sources != last_good.spec.sources
        return found if is_new else None

    async def _improve(self) -> None:
        runtime = self.runtime
        if runtime.offer and self._last_good and self.applied and not runtime.replica_set.fault:
            revision = self._new_revision()
            self._revisions.found, self._rollback_problems = None, ()  # each is tried only once
            running = revision.resolved if revision else self._last_good
            resolved = runtime.set_target(running.model_copy(update={"plan": runtime.offer.plan}))
            runtime.enter("changing")
            await self._change(resolved, self.applied)

    def _find_improvement(self) -> PlanOffer | None:
        last_good, status = self._last_good, self._context.status()
        assert last_good, "only a deployment that has run is supervised"
        if revision := self._new_revision():
            return revision.offer
        preferred = self.applied.plan if self.applied else last_good.plan
        is_due = (
            preferred != last_good.plan
            and self.runtime.restart_policy.unreliable_nodes.isdisjoint(preferred.nodes)
        )
        if is_due and not recovery.plan_problems(
            last_good.spec, preferred, last_good.workload, status
        ):
            return PlanOffer(
                plan=preferred, reason=recovery.why_plan_works_again(preferred, last_good.plan)
            )
        reasons = (replica.restart_benefit(status) for replica in self.runtime.replica_set.replicas)
        return next((PlanOffer(plan=last_good.plan, reason=why) for why in reasons if why), None)

    def _uses_paused_node(self) -> bool:
        nodes = filter(None, map(self._context.status().node, self.runtime.target.plan.nodes))
        return any(node.settings.paused for node in nodes)

    async def _recover(self, pending: ResolvedSpec | None = None) -> None:
        """Return when workers serve again, however long that takes.

        `pending` is a plan change that waits for this recovery. A handover passes it on.
        """
        runtime, fault = self.runtime, self.runtime.replica_set.fault
        runtime.enter("recovering" if fault else "changing", (fault.problem,) if fault else ())
        while not await self._try_recovery(pending):
            pass
        runtime.enter("ready", self._rollback_problems)
        runtime.record_event("Recovered" if fault else "Running again")

    async def _try_recovery(self, pending: ResolvedSpec | None) -> bool:
        """Make one attempt to replan and start workers. Return whether it succeeded."""
        runtime, last_good = self.runtime, self._last_good
        assert last_good, "only a deployment that has run is supervised"
        await asyncio.sleep(runtime.restart_policy.wait_s(time.monotonic()))
        suspects = last_good.plan.nodes if runtime.restart_policy.suspects_network else ()
        unresponsive = await self._context.find_unresponsive(suspects)
        seen = recovery.with_offline(self._context.status(), unresponsive)
        try:
            plan = await asyncio.to_thread(self._replan, last_good, seen)
        except ThunderloomError as error:
            await self._wait_for_cluster(error.problems, seen)
            return False
        resolved, options = (
            runtime.set_target(last_good.model_copy(update={"plan": plan})),
            runtime.restart_policy.start_options,
        )
        if runtime.state == "waiting" and not runtime.restart_policy.is_crash_looping:
            runtime.enter("recovering")
        try:
            await runtime.fetch(resolved, internet=False)
            if not self._holds_layers(plan):
                await self._hand_over(plan.nodes, resolved, pending)
        except ThunderloomError as error:
            if revision := await self._revisions.look_now(last_good):  # the old files are gone
                await runtime.replica_set.retire_other_revision(revision.resolved.spec)
                self._last_good = revision.resolved
                return False
            offer = PlanOffer(plan=plan, reason=error.problems[0].cause)
            await self._wait_for_cluster(
                error.problems, seen, offer if error.code == "internet" else None
            )
            return False
        try:
            await runtime.start(resolved, options)
        except ThunderloomError as error:
            if runtime.restart_policy.is_crash_looping and not runtime.replica_set.is_serving:
                self._enter_waiting(error.problems)
            return False
        self._last_good = resolved
        self._on_spec_change()
        return True

    def _replan(self, last_good: ResolvedSpec, status: Status) -> Plan:
        preferred = [last_good.plan, self.applied.plan if self.applied else last_good.plan]
        with suppress(ThunderloomError):
            if unreliable := self.runtime.restart_policy.unreliable_nodes:
                rest = recovery.with_offline(status, unreliable)
                return recovery.replan(last_good.spec, preferred, last_good.workload, rest)
        return recovery.replan(last_good.spec, preferred, last_good.workload, status)

    async def _wait_for_cluster(
        self, problems: tuple[Problem, ...], seen: Status, offer: PlanOffer | None = None
    ) -> None:
        """Stop all workers, and wait until the cluster differs from `seen`."""
        await self.runtime.replica_set.stop()
        self._enter_waiting(problems)
        self.runtime.set_offer(offer)
        with suppress(ThunderloomError):
            others = [node.name for node in seen.nodes if node.online and node.role != "never"]
            if seen.this_mac.settings.paused and others and self._last_good:
                await self._hand_over(others, self._last_good)
        await self._context.await_cluster_change(seen)

    def _enter_waiting(self, problems: tuple[Problem, ...]) -> None:
        runtime = self.runtime
        if (runtime.state, runtime.problems[:1]) != ("waiting", problems[:1]):
            runtime.record_event("Waiting", problems[0], "warning")
            runtime.replica_set.router.explain_wait(problems[0])
        runtime.enter("waiting", problems)

    async def _hand_over(
        self,
        candidates: Collection[str],
        last_good: ResolvedSpec,
        pending: ResolvedSpec | None = None,
    ) -> None:
        """Pass the coordinator's role to another Mac, and raise `_HandedOverError`.

        A Mac that holds no layers does not coordinate, so that it is free to leave.
        """
        runtime = self.runtime
        successor = choose_coordinator(candidates, runtime.target.plan, self._context.status())
        handover = CoordinatorHandover(
            epoch=runtime.target.epoch + 1,
            applied=DeploymentSpec(**(self.applied or last_good).spec_fields),
            last_good=last_good.model_copy(update={"improvements": runtime.target.improvements}),
            pending=pending,
            rollback_problems=self._rollback_problems,
        )
        async with self.handover_lock:
            await runtime.replica_set.stop()
            handover = handover.model_copy(
                update={"samples": runtime.replica_set.samples.for_handover()}
            )
            await self._context.peers.endpoint_by_name(successor).call(TAKE_OVER, handover)
            self.successor = successor
        runtime.close(recovery.coordinator_moved(successor))
        runtime.record_event("Coordinator changed", recovery.coordinator_moved(successor))
        runtime.target = runtime.target.model_copy(update={"coordinator": successor})
        self._set_applied(None)
        raise _HandedOverError

    async def _fail(self, error: ThunderloomError) -> None:
        self.runtime.enter("failed", error.problems)
        self.runtime.record_event("Failed", error.problems[0], "error")
        self.runtime.close(error.problems[0])
        self._set_applied(None)
        await self.runtime.replica_set.stop()

    def _holds_layers(self, plan: Plan) -> bool:
        return self._context.status().this_mac.name in plan.nodes

    def _set_applied(self, applied: DeploymentSpec | None) -> None:
        self.applied = applied
        self._on_spec_change()


def _change_title(before: ResolvedSpec | None, after: ResolvedSpec) -> str:
    if before is None:
        return "Model ready"
    is_same = before.spec.own_sources == after.spec.own_sources
    return "Plan changed" if is_same else "New revision loaded"

"""Watches a serving deployment, for a reason to recover and for a better way to run."""

from collections.abc import Callable

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.operations import Disturbed
from thunderloom.deploy.replica_set import ReplicaSet
from thunderloom.deploy.revisions import NewRevision, RevisionWatcher
from thunderloom.deploy.state import State
from thunderloom.domain.deployment import PlanOffer
from thunderloom.planner import recovery
from thunderloom.protocol.peer import ResolvedSpec

_STABLE_S = 3.0  # how long a gain must last before it is used


class Supervision:
    def __init__(
        self,
        context: ClusterContext,
        replica_set: ReplicaSet,
        revisions: RevisionWatcher,
        state: Callable[[], State],
        on_offer: Callable[[PlanOffer | None], None],
    ) -> None:
        self._context = context
        self._replica_set = replica_set
        self._revisions = revisions
        self._state = state
        self._on_offer = on_offer

    async def run(self) -> Disturbed | ResolvedSpec:
        changes = self._context.changes
        while True:
            await changes.until(lambda: self._disturbance() or self._better_spec())
            await changes.until(lambda: self._disturbance() or not self._better_spec(), _STABLE_S)
            if outcome := self._disturbance() or self._better_spec():
                self._revisions.found = None  # each is tried only once
                return outcome

    def _disturbance(self) -> Disturbed | None:
        if fault := self._replica_set.fault:
            return Disturbed((fault.problem,))
        state = self._state()
        running = state.last_good.plan.nodes if state.last_good and not state.prefetch else ()
        status = self._context.status()
        is_freed = any(node.settings.paused for node in filter(None, map(status.node, running)))
        is_outdated = any(each.is_outdated(status) for each in self._replica_set.replicas)
        return Disturbed(()) if is_freed or is_outdated else None

    def _better_spec(self) -> ResolvedSpec | None:
        """Keep the offer current, and return its spec if it is to be taken without asking."""
        state = self._state()
        if state.prefetch or state.last_good is None:
            return None
        revision = self._new_revision(state.last_good)
        offer = revision.offer if revision else self._find_offer(state, state.last_good)
        if offer != state.offer:
            self._on_offer(offer)
        is_wanted = state.target.improvements == "use" or (offer and self._has_collapsed_link())
        is_automatic = is_wanted and not state.rollback_problems
        if offer and (is_automatic or (revision and revision.is_automatic)):
            running = revision.resolved if revision else state.last_good
            return running.model_copy(update={"plan": offer.plan})
        return None

    def _has_collapsed_link(self) -> bool:
        used = (link for replica in self._replica_set.replicas for link in replica.links)
        return recovery.must_change_link(used, self._context.status())

    def _new_revision(self, last_good: ResolvedSpec) -> NewRevision | None:
        """The watcher's finding, unless the deployment has changed over to it since."""
        found = self._revisions.found
        return found if found and found.resolved.spec.sources != last_good.spec.sources else None

    def _find_offer(self, state: State, last_good: ResolvedSpec) -> PlanOffer | None:
        status, applied = self._context.status(), (state.applied or last_good).plan
        is_due = applied != last_good.plan and state.restarts.unreliable_nodes.isdisjoint(
            applied.nodes
        )
        if is_due and not recovery.plan_problems(
            last_good.spec, applied, last_good.workload, status
        ):
            reason = recovery.why_plan_works_again(applied, last_good.plan)
            return PlanOffer(plan=applied, reason=reason)
        reasons = (replica.restart_benefit(status) for replica in self._replica_set.replicas)
        return next((PlanOffer(plan=last_good.plan, reason=why) for why in reasons if why), None)

"""One deployment's runtime state on its coordinator: its target, status and replicas."""

import asyncio
import time
from contextlib import aclosing

from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.replica import StartOptions
from thunderloom.deploy.replica_set import ReplicaSet
from thunderloom.deploy.restart_policy import RestartPolicy
from thunderloom.domain.activity import ActivityEvent, Level
from thunderloom.domain.deployment import (
    Deployment,
    DeploymentSpec,
    DeploymentState,
    ImprovementPolicy,
    PlanOffer,
    WorkerStatus,
)
from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.protocol import model_store
from thunderloom.protocol.peer import ResolvedSpec
from thunderloom.protocol.worker import Failed


class DeploymentRuntime:
    """Holds the state and performs each action. `DeploymentController` decides which, and when."""

    def __init__(self, deployment_spec: DeploymentSpec, context: ClusterContext) -> None:
        self.target = deployment_spec  # what is running, or is being started
        self.state: DeploymentState = "loading"
        self.problems: tuple[Problem, ...] = ()
        self.offer: PlanOffer | None = None
        self.restart_policy = RestartPolicy()
        self.replica_set = ReplicaSet(context.peers, context.changes, self._on_fault)
        self.served_plan: Plan = deployment_spec.plan
        self._context = context
        self._fetch_progress: dict[str, float] = {}

    def describe(self) -> Deployment:
        replicas = [each for each in self.replica_set.replicas if not each.fault]
        workers = {node: item for each in replicas for node, item in each.workers.items()}

        def worker_on(node: str) -> WorkerStatus:
            found = workers.get(node) or WorkerStatus(node=node)
            fetching = {"phase": "downloading", "progress": self._fetch_progress.get(node)}
            return found.model_copy(update=fetching) if node in self._fetch_progress else found

        has_no_workers = self.state in ("waiting", "failed")
        specs = [self.target, *(each.resolved for each in replicas)]
        sources = (s for each in specs if isinstance(each, ResolvedSpec) for s in each.spec.sources)
        return Deployment(
            **self.target.spec_fields,
            state=self.state,
            sources=tuple(dict.fromkeys(sources)),
            workers=() if has_no_workers else tuple(map(worker_on, self.target.plan.nodes)),
            transports=tuple(each.transport for each in replicas if each.transport),
            tallies=tuple(each.stats for each in replicas if each.stats),
            problems=self.problems,
            offer=self.offer,
        )

    def enter(self, state: DeploymentState, problems: tuple[Problem, ...] = ()) -> None:
        self.state, self.problems, self.offer = state, problems, None
        self._context.changes.notify()

    def set_offer(self, offer: PlanOffer | None) -> None:
        if offer != self.offer:
            self.offer = offer
            self._context.changes.notify()

    def set_improvements(self, improvements: ImprovementPolicy) -> None:
        self.target = self.target.model_copy(update={"improvements": improvements})

    def set_target(self, resolved: ResolvedSpec) -> ResolvedSpec:
        """Make this spec the target, with the next epoch and this Mac as its coordinator."""
        own = self._context.status().this_mac.name
        epoch = max(resolved.epoch, self.target.epoch + 1)
        update = {"epoch": epoch, "coordinator": own, "improvements": self.target.improvements}
        self.target = numbered = resolved.model_copy(update=update)
        return numbered

    def record_event(
        self, title: str, problem: Problem | None = None, level: Level = "info"
    ) -> None:
        """Add an event about this deployment to the journal."""
        details = problem.model_dump(include={"cause", "fix", "node"}) if problem else {}
        fields = {"cause": f"{self.target.name}, as {self.target.plan}."} | details
        event = ActivityEvent(
            time_s=time.time(), level=level, title=title, deployment=self.target.id, **fields
        )
        self._context.note(event)

    async def fetch(self, resolved: ResolvedSpec, internet: bool) -> None:
        """Fetch each node's files, while any running replicas keep serving."""

        async def fetch_on(node: str, replica: Replica) -> None:
            request = model_store.ProvideFiles(
                spec=resolved.spec, replica=replica, node=node, internet=internet
            )
            endpoint = self._context.peers.endpoint_by_name(node)
            async with aclosing(endpoint.stream(model_store.PROVIDE_FILES, request)) as fractions:
                async for fraction in fractions:
                    self._fetch_progress[node] = fraction
                    self._context.changes.notify()
            self._fetch_progress.pop(node, None)

        await self._context.peers.await_online(resolved.plan.nodes)
        try:
            async with asyncio.TaskGroup() as group:
                for replica in resolved.plan.replicas:
                    for node in replica.nodes:
                        group.create_task(fetch_on(node, replica))
        except* ThunderloomError as errors:
            raise errors.exceptions[0] from None
        finally:
            self._fetch_progress = {}

    async def start(self, resolved: ResolvedSpec, options: StartOptions) -> None:
        await self.replica_set.reconcile(resolved, self._context.status(), options)
        self.served_plan = resolved.plan

    def close(self, problem: Problem) -> None:
        self.replica_set.router.close(problem)
        self.replica_set.samples.close(problem)

    def _on_fault(self, fault: Failed) -> None:
        self.restart_policy.add(fault, time.monotonic(), self.replica_set.router.finished)
        self.record_event(
            "Mac lost" if fault.problem.code == "unreachable" else "Fault", fault.problem, "error"
        )

"""A deployment's running replicas, and their reconciliation with each new `ResolvedSpec`."""

import asyncio
from collections.abc import Callable

from thunderloom.cluster.peers import Peers
from thunderloom.deploy.replica import RunningReplica
from thunderloom.deploy.restart_policy import StartOptions
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.protocol.peer import ResolvedSpec
from thunderloom.protocol.worker import EngineOutput, Failed
from thunderloom.serving.metrics import SampleFeed
from thunderloom.serving.router import ReplicaHandle, Router

_DRAIN_S = 60.0  # for running replies to finish, before another revision is loaded


class ReplicaSet:
    """Starts and stops replicas, and attaches the ready ones to the router."""

    def __init__(
        self, peers: Peers, changes: ChangeNotifier, on_fault: Callable[[Failed], None]
    ) -> None:
        self.router = Router()
        self.samples = SampleFeed()
        self.replicas: list[RunningReplica] = []  # failed ones too, until the next `reconcile`
        self._peers = peers
        self._changes = changes
        self._on_fault = on_fault
        self._handles: dict[RunningReplica, ReplicaHandle] = {}
        self._revisions: tuple[ModelSource, ...] = ()  # of the latest replicas

    @property
    def fault(self) -> Failed | None:
        return next(filter(None, (replica.fault for replica in self.replicas)), None)

    @property
    def is_serving(self) -> bool:
        return bool(self._handles)

    def runs(self, plan: Plan) -> bool:
        return {each.replica for each in self.replicas if each.is_ready} == set(plan.replicas)

    async def reconcile(
        self, resolved: ResolvedSpec, status: Status, options: StartOptions
    ) -> None:
        """Keep the replicas that match, reshard those that can be, and replace the rest."""
        await self.retire_other_revision(resolved.spec)
        kept: dict[Replica, RunningReplica] = {}
        for wanted in resolved.plan.replicas:
            for running in self.replicas:
                if running.matches(resolved, status) and await running.try_reshard(wanted):
                    kept[wanted] = running
        await self._retire([each for each in self.replicas if each not in kept.values()])
        self.replicas = [
            kept.get(wanted)
            or RunningReplica(resolved, wanted, status, options, self._peers, self._changes, self)
            for wanted in resolved.plan.replicas
        ]
        self._changes.notify()
        await self._changes.until(lambda: self.fault or self.runs(resolved.plan))
        if self.fault:
            raise ThunderloomError(self.fault.problem)

    async def retire_other_revision(self, spec: ModelSpec) -> None:
        """If other weights have been serving, let their replies finish. None may mix the two."""
        if self._revisions not in ((), spec.own_sources):
            async with self.router.drained(_DRAIN_S):
                await self.stop()
        self._revisions = spec.own_sources

    async def stop(self, await_exits: bool = False) -> None:
        replicas = list(self.replicas)
        await self._retire(replicas)
        if await_exits:
            await asyncio.gather(*(replica.await_exits() for replica in replicas))

    def on_ready(self, running: RunningReplica) -> None:
        if running not in self._handles:
            has_links = Plan(replicas=(running.replica,)).has_stage_links
            weights = str([source.revision for source in running.resolved.spec.own_sources])
            max_batch_size = running.resolved.workload.tuning.batch_limit
            handle = self._handles[running] = ReplicaHandle(
                running.send_to_leader, max_batch_size, has_links, weights
            )
            self.router.attach(handle)

    def on_output(self, running: RunningReplica, output: EngineOutput) -> None:
        if handle := self._handles.get(running):
            for replied in output.replies:
                self.router.deliver(handle, replied)
            origin = {"replica": str(running.active_split), "epoch": running.resolved.epoch}
            self.samples.add(*(sample.model_copy(update=origin) for sample in output.samples))

    def on_fault(self, running: RunningReplica, fault: Failed) -> None:
        if handle := self._handles.pop(running, None):
            self.router.detach(handle, fault.problem)
        self._on_fault(fault)

    async def _retire(self, replicas: list[RunningReplica]) -> None:
        self.replicas = [each for each in self.replicas if each not in replicas]
        ended = [running.stop() for running in replicas]
        for running in replicas:
            if handle := self._handles.pop(running, None):
                self.router.detach(handle)
        if ended:
            await asyncio.wait(ended)

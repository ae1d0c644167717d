"""One replica's workers, as the coordinator starts, commands and monitors them."""

import asyncio
import logging
from contextlib import aclosing, suppress
from typing import Any, Protocol

from thunderloom.cluster.peers import Peers
from thunderloom.deploy.rendezvous import find_links, run_over_rdma, run_over_tcp
from thunderloom.deploy.restart_policy import StartOptions
from thunderloom.domain.deployment import WorkerStatus
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.node import Link
from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.privacy import needs_encryption
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.ring import Ring
from thunderloom.domain.status import Status
from thunderloom.domain.transport import Transport
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.cpu_fallback import require_cpu_consent
from thunderloom.planner.memory_model.chunk_limits import largest_message_bytes
from thunderloom.planner.network.transport import choose_transports
from thunderloom.planner.recovery import better_link
from thunderloom.planner.resharding import can_reshard, can_transfer_kv
from thunderloom.protocol import peer, worker
from thunderloom.protocol.route import Call
from thunderloom.workers.watchdog import RENEW_INTERVAL_S

_ROOT_CAUSE_WAIT_S = 1.5  # for a failed worker's own report to arrive before its neighbours'
_LOADING_TIMEOUT_S = 300.0

_log = logging.getLogger(__name__)


class ReplicaListener(Protocol):
    def on_ready(self, running: "RunningReplica") -> None: ...

    def on_output(self, running: "RunningReplica", output: worker.EngineOutput) -> None: ...

    def on_fault(self, running: "RunningReplica", fault: worker.Failed) -> None: ...


class _WorkerError(Exception):
    def __init__(self, failed: worker.Failed) -> None:
        self.failed = failed


class RunningReplica:
    """Holds each worker's lease, forwards its events, and reports the first fault."""

    def __init__(
        self,
        resolved: peer.ResolvedSpec,
        replica: Replica,
        status: Status,
        options: StartOptions,
        peers: Peers,
        changes: ChangeNotifier,
        listener: ReplicaListener,
    ) -> None:
        ring = Ring.of(replica)
        assert ring, "a resolved spec holds a validated plan"
        self.resolved, self.replica = resolved, replica
        # The split that the leader is running. It lags `replica` until a reshard is complete.
        self.active_split = replica
        self.workers = {node: WorkerStatus(node=node) for node in ring.nodes}
        self.stats: EngineStats | None = None
        self.fault: worker.Failed | None = None
        self.transport = self._planned_transport = self._best_transport(status)
        self._launch_settings = self._launch_settings_of(resolved, status)
        self._ring, self._options = ring, options
        self._peers, self._changes, self._listener = peers, changes, listener
        self._worker_ref = peer.WorkerRef(
            deployment=resolved.id, epoch=resolved.epoch, coordinator=peers.own_id
        )
        self._ports: dict[str, int | None] = {}
        # At most two per request.
        self._outbox: asyncio.Queue[worker.WorkerCommand] = asyncio.Queue()
        self._is_stopped = False
        self._task = asyncio.create_task(self._supervise())

    @property
    def is_ready(self) -> bool:
        return not self.fault and all(each.phase == "ready" for each in self.workers.values())

    def matches(self, resolved: peer.ResolvedSpec, status: Status) -> bool:
        """Whether this spec would start the same workers, apart from their layers."""
        is_same = self._launch_settings == self._launch_settings_of(resolved, status)
        return is_same and not (
            self.fault or self.is_outdated(status) or self.restart_benefit(status)
        )

    def is_outdated(self, status: Status) -> bool:
        """Whether a link in use has become private or has ceased to be, as when trust changes."""
        if self.transport is None or self.transport.encrypts_all:
            return False
        ends = ((link, status.node(link.source), status.node(link.target)) for link in self.links)
        return any(
            link.encrypted != needs_encryption(link, source, target)
            for link, source, target in ends
            if source and source.online and target and target.online
        )

    def restart_benefit(self, status: Status) -> str | None:
        """A sentence for the user about the faster transport or link that a restart would use."""
        planned, best = self._planned_transport, self._best_transport(status)
        if planned and best and best.fabric and not planned.fabric:
            return f"RDMA is now ready between {', '.join(self._ring.nodes)}."
        return better_link(self.links, status)

    @property
    def links(self) -> tuple[Link, ...]:
        return self.transport.links if self.transport else ()

    async def try_reshard(self, wanted: Replica) -> bool:
        """Start moving these workers to `wanted`'s layers. False if that needs new workers."""
        if wanted == self.replica:
            return True
        if not (self.is_ready and self._ring.hops and can_reshard(self.replica, wanted)):
            return False
        message = peer.ReserveMemory(**dict(self._worker_ref), replica=wanted)
        try:
            for node in self._ring.nodes:
                await self._peers.endpoint_by_name(node).call(peer.RESERVE_MEMORY, message)
        except ThunderloomError:
            return False
        dtypes = {each.device.dtype for each in self.workers.values() if each.device}
        carries = len(dtypes) == 1 and can_transfer_kv(self.resolved.spec, wanted)
        self.replica, self.stats = wanted, None
        for node in self.workers:
            self._update(node, phase="moving")
        self.send_to_leader(worker.Move(replica=wanted, carries_caches=carries))
        return True

    def send_to_leader(self, command: worker.WorkerCommand) -> None:
        """Commands are delivered in order. If one cannot be delivered, the replica fails."""
        self._outbox.put_nowait(command)

    def stop(self) -> asyncio.Task[None]:
        self._is_stopped = True
        self._task.cancel()
        return self._task

    async def await_exits(self) -> None:
        await asyncio.gather(*(self._try_call(node, peer.AWAIT_EXIT) for node in self._ring.nodes))

    async def host(self, node: str, address: str | None, secret: str) -> None:
        resolved = self.resolved
        assignment = worker.Assignment(
            **dict(self._worker_ref),
            node=node,
            spec=resolved.spec,
            replica=self.replica,
            workload=resolved.workload,
            device=resolved.device,
            address=address,
            secret=secret,
            internet=self._options.internet,
            timeout_scale=self._options.timeout_scale,
            fabric=self.transport.fabric if self.transport else None,
        )
        try:
            async with aclosing(
                self._peers.endpoint_by_name(node).stream(peer.HOST_WORKER, assignment)
            ) as events:
                async for event in events:
                    await self._handle_event(node, event)
            raise ThunderloomError.of(
                "worker", f"{node} ended its worker.", "Run the model again.", node
            )
        except ThunderloomError as error:
            raise _WorkerError(worker.Failed(problem=error.problems[0])) from error

    async def ports(self) -> dict[str, int | None]:
        await self._changes.until(lambda: len(self._ports) == len(self.workers))
        return self._ports

    async def join(self, node: str, addresses: tuple[str, ...]) -> None:
        """Use float32 only if every member of the node's tensor-parallel group offered it."""
        devices = (self.workers[member].device for member in self._ring.group_of(node))
        widened = all(device and device.dtype == "float32" for device in devices)
        dtype = "float32" if widened else self.resolved.spec.dtype
        offered = {each.device.dtype for each in self.workers.values() if each.device}
        value_bytes = 4 if "float32" in offered else 2
        largest = largest_message_bytes(self.resolved.spec, self.resolved.workload, value_bytes)
        join = worker.Join(addresses=addresses, dtype=dtype, largest_send_bytes=largest)
        await self._send_command(node, join)

    async def _supervise(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for work in (self._run_workers(), self._send_commands(), self._watch_loading()):
                    group.create_task(work)
                for node in self._ring.nodes:
                    group.create_task(self._renew_lease(node))
        except ExceptionGroup as errors:
            if not self._is_stopped:
                self.fault = _as_fault(errors)
                self._listener.on_fault(self, self.fault)
                self._changes.notify()

    async def _run_workers(self) -> None:
        """A fallback needs new workers, since MLX forms only one group per process."""
        await self._peers.await_online(self._ring.nodes)
        while True:
            try:
                await self._rendezvous()
            except ExceptionGroup as errors:
                fallback = self._fallback_after(_as_fault(errors).problem)
                if fallback is None:
                    raise
                self.transport = fallback
            self.workers, self._ports = {node: WorkerStatus(node=node) for node in self.workers}, {}
            self._changes.notify()

    async def _rendezvous(self) -> None:
        transport, remeasure = self.transport, self._options.remeasure_links
        if transport and transport.fabric:
            return await run_over_rdma(self, self._ring, self._peers, remeasure)
        encrypts_all = transport is not None and transport.encrypts_all
        links = await find_links(self._peers, self._ring.hops, remeasure, encrypts_all)
        self.transport = transport.over(links) if transport else None
        return await run_over_tcp(self, self._ring, links, self._peers)

    def _fallback_after(self, problem: Problem) -> Transport | None:
        failed = self.workers.get(problem.node or "")
        is_transports = (
            problem.code in ("worker", "link") and failed and failed.phase == "connecting"
        )
        return self.transport.fallback(problem.cause) if self.transport and is_transports else None

    async def _send_commands(self) -> None:
        while True:
            await self._send_command(self._ring.leader, await self._outbox.get())

    async def _renew_lease(self, node: str) -> None:
        while True:
            await asyncio.sleep(RENEW_INTERVAL_S)
            await self._try_call(node, peer.RENEW_LEASE)

    async def _watch_loading(self) -> None:
        """Fail if loading stalls, but not during a download, which the user may have paused.

        Once the replica is ready, the watchdog in the leader's agent takes over.
        """
        while await self._changes.until(lambda: not self.is_ready):
            before, allowed_s = dict(self.workers), _LOADING_TIMEOUT_S * self._options.timeout_scale
            progressed = await self._changes.until_other(lambda: self.workers, before, allowed_s)
            if not progressed and all(each.phase != "downloading" for each in before.values()):
                cause = f"Loading on {', '.join(before)} has made no progress for minutes."
                problem = Problem(code="worker", cause=cause, fix="Check the disks and the cables.")
                raise _WorkerError(worker.Failed(problem=problem, is_secondary=True))

    async def _try_call(self, node: str, route: Call[peer.WorkerRef, None]) -> None:
        with suppress(ThunderloomError):  # an unreachable agent ends its worker by itself
            await self._peers.endpoint_by_name(node).call(route, self._worker_ref)

    async def _send_command(self, node: str, command: worker.WorkerCommand) -> None:
        message = peer.SendCommand(**dict(self._worker_ref), command=command)
        await self._peers.endpoint_by_name(node).call(peer.SEND_COMMAND, message)

    async def _handle_event(self, node: str, event: worker.WorkerEvent) -> None:
        match event:
            case worker.EngineOutput(stats=stats):
                self._listener.on_output(self, event)
                if stats:
                    self.stats = stats
                    self._changes.notify()
            case worker.WakeFollowers(park=park):
                wake = worker.Wake(park=park)
                await asyncio.gather(
                    *(self._send_command(name, wake) for name in self._ring.nodes[:-1])
                )
            case worker.Progress(phase=phase, fraction=fraction, pid=pid):
                pid = pid or self.workers[node].pid
                self._update(node, phase=phase, progress=fraction, pid=pid)
            case worker.Prepared(device=device, port=port):
                if not self.resolved.allow_slow_device:
                    require_cpu_consent(self.resolved.spec, {node: device})
                self._ports[node] = port
                self._update(node, device=device)
            case worker.Ready():
                self.active_split = self.replica if node == self._ring.leader else self.active_split
                sizes = event.model_dump(include={"weight_bytes", "peak_bytes"})
                self._update(node, phase="ready", progress=None, device=event.device, **sizes)
                if self.is_ready:
                    self._listener.on_ready(self)
            case worker.Failed():
                await asyncio.sleep(_ROOT_CAUSE_WAIT_S if event.is_secondary else 0)
                raise _WorkerError(event)

    def _update(self, node: str, **changes: Any) -> None:
        self.workers[node] = self.workers[node].model_copy(update=changes)
        self._changes.notify()

    def _best_transport(self, status: Status) -> Transport | None:
        if all(map(status.node, self.replica.nodes)):
            return next(iter(choose_transports(Plan(replicas=(self.replica,)), status)), None)
        return None

    def _launch_settings_of(self, resolved: peer.ResolvedSpec, status: Status) -> object:
        """The settings that workers are started with, and that only a restart can change."""
        fields = {"device", "rdma", "fast_sync", "wired_memory"}
        nodes = filter(None, map(status.node, self.replica.nodes))
        spec, settings = resolved.spec, [node.settings.model_dump(include=fields) for node in nodes]
        return spec.sources, spec.fingerprint, resolved.workload, resolved.device, settings


def _as_fault(error: BaseException) -> worker.Failed:
    """The first error of a task group, as a worker's fault."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, _WorkerError):
        return error.failed
    if not isinstance(error, ThunderloomError):
        _log.error("A replica failed", exc_info=error)
        error = ThunderloomError.unexpected(error)
    return worker.Failed(problem=error.problems[0])

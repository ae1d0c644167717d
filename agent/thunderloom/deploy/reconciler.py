"""Keeps this Mac's records in agreement with its peers', and replaces a silent coordinator."""

import time
from collections.abc import Callable, Mapping

from thunderloom.deploy.agreement import NodeView, agree, take_over
from thunderloom.deploy.context import ClusterContext
from thunderloom.deploy.coordinator import Coordinator
from thunderloom.deploy.records import Records
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.record import DeploymentRecord
from thunderloom.node.sleep import SleepDetector
from thunderloom.planner.decision import successors
from thunderloom.planner.recovery import coordinator_lost
from thunderloom.protocol.peer import PeerReport

_TICK_S = 0.25
_RESTART_S = 30.0  # allowed to a coordinator that said it would be back


class Reconciler:
    def __init__(
        self,
        records: Records,
        coordinator: Coordinator,
        context: ClusterContext,
        sleep: SleepDetector,
        end_uncalled_workers: Callable[[], None],
    ) -> None:
        # The models that this agent has seen another Mac coordinate. Only those are taken over:
        # after a power cut, the first Mac to start should not load everything by itself.
        self.witnessed: set[str] = set()
        self._records = records
        self._coordinator = coordinator
        self._context = context
        self._sleep = sleep
        self._end_uncalled_workers = end_uncalled_workers
        self._silent_since_s: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            self.reconcile()
            await self._context.changes.next(_TICK_S if self._silent_since_s else None)

    def reconcile(self) -> None:
        reports = self._context.peers.online_reports()
        reported = (record for report in reports.values() for record in report.records)
        for model in {record.model for record in (*self._records.all, *reported)}:
            record = agree(self._context.peers.own_id, self._views(model, reports))
            if record and self._is_of_this_cluster(record):
                self._records.put(record)
            elif record:  # its Macs were unpaired from this one
                self._coordinator.abandon(record)
                self._records.forget(model)
        for record in self._records.all:
            self._follow_or_take_over(record, reports)
        self._end_uncalled_workers()

    def _views(self, model: str, reports: Mapping[str, PeerReport]) -> dict[str, NodeView]:
        states = {key: (report.records, report.deployments) for key, report in reports.items()}
        states[self._context.peers.own_id] = self._records.all, self._coordinator.deployments
        return {
            key: NodeView(
                next((record for record in records if record.model == model), None),
                any(each.model == model and each.has_ready_workers for each in deployments),
            )
            for key, (records, deployments) in states.items()
        }

    def _is_of_this_cluster(self, record: DeploymentRecord) -> bool:
        peers = self._context.peers
        known = {peers.own_id, *peers.paired_ids}
        return record.spec is None or not known.isdisjoint(
            {record.coordinator, *record.nodes.values()}
        )

    def _follow_or_take_over(
        self, record: DeploymentRecord, reports: Mapping[str, PeerReport]
    ) -> None:
        own_id, model = self._context.peers.own_id, record.model
        heard = {own_id, *reports, *(key for each in reports.values() for key in each.neighbours)}
        if record.spec is None or record.coordinator in heard:
            self._silent_since_s.pop(model, None)
            (self.witnessed.add if record.spec else self.witnessed.discard)(model)
        elif model in self.witnessed:
            now_s = time.monotonic()
            if self._sleep.just_woke:  # its own network may not be back yet
                self._silent_since_s[model] = now_s
            else:
                since_s = self._silent_since_s.setdefault(model, now_s)
                self._try_takeover(record, now_s - since_s - self._grace_s(record.coordinator))
        self._coordinator.follow(self._records.of(model) or record)

    def _grace_s(self, node_id: str) -> float:
        connection = self._context.peers.by_id.get(node_id)
        return (
            _RESTART_S
            if connection and connection.report and connection.report.is_restarting
            else 0
        )

    def _try_takeover(self, record: DeploymentRecord, silent_s: float) -> None:
        assert record.spec
        peers, status = self._context.peers, self._context.status()
        if taken := take_over(peers.own_id, record, successors(record.spec.plan, status), silent_s):
            lost = next((node.name for node in status.nodes if node.id == record.coordinator), None)
            problem = coordinator_lost(lost or record.spec.coordinator)
            details = {"cause": problem.cause, "fix": f"{peers.own_name} has taken over."}
            self._context.note(
                ActivityEvent(
                    time_s=time.time(),
                    level="warning",
                    title="Coordinator changed",
                    deployment=record.id,
                    node=problem.node,
                    **details,
                )
            )
            self._records.put(taken)
            self._coordinator.follow(taken, phase="recovering", problems=(problem,))

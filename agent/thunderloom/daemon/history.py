"""Keeps the `History` of models in the state folder, adds to it, and shares it with every peer."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from pathlib import Path

from thunderloom.cluster.peers import Peers
from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.history import History, PlanMeasurement, RememberedDeployment
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.history import adds_news, seen_in_use
from thunderloom.protocol import control
from thunderloom.protocol.history import (
    FORGET_MODEL,
    MERGE_HISTORY,
    RECORD_MEASUREMENT,
    ForgetModel,
)
from thunderloom.protocol.route_table import RouteTable
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

_BUSY_INTERVAL_S = 30.0  # between measurements of a deployment that is never idle
_RETRY_S = 5.0

_log = logging.getLogger(__name__)
stored_as("history.json")(History)


class HistoryService:
    def __init__(
        self, path: Path, status: Callable[[], Status], peers: Peers, changes: ChangeNotifier
    ) -> None:
        self.value = History()
        self.problem: Problem | None = None  # if set, the file is unreadable and is left alone
        self._path = path
        self._status = status
        self._peers = peers
        self._changes = changes
        self._applying: dict[str, Deployment] = {}  # by model: to remember once they are ready
        self._seen: dict[str, tuple[object, float]] = {}  # by deployment: its stats, and when
        try:
            self.value = read_stored(path, History) or History()
        except ThunderloomError as error:
            self.problem = error.problems[0]
        self._saved = self.value

    def bind(self, peer_routes: RouteTable, control_routes: RouteTable) -> None:
        """Call this once `control.DEPLOY` is bound."""

        async def merge(other: History) -> None:
            self._merge(other)

        async def record(measurement: PlanMeasurement) -> None:
            self._record(measurement)

        async def forget(message: ForgetModel) -> None:
            self._applying.pop(message.model, None)
            self._merge(History(forgotten_s={message.model: self._now_s(message.model)}))

        peer_routes.on_call(MERGE_HISTORY, merge)
        control_routes.on_call(RECORD_MEASUREMENT, record)
        control_routes.on_call(FORGET_MODEL, forget)
        control_routes.after_call(control.DEPLOY, self._on_deploy)

    async def run(self) -> None:
        try:
            await asyncio.gather(self._follow_deployments(), self._keep_saved(), self._share())
        finally:
            self._save()

    def _on_deploy(self, request: DeployRequest, deployment: Deployment) -> None:
        self._applying.pop(deployment.model, None)
        if request.remember:
            self._applying[deployment.model] = deployment
            self._remember_ready(self._status())

    async def _follow_deployments(self) -> None:
        def follow() -> None:
            status = self._status()
            self._remember_ready(status)
            self._measure_in_use(status)

        await self._changes.until(follow)  # which is never true

    def _remember_ready(self, status: Status) -> None:
        """A plan that failed, or was rolled back, is not remembered."""
        for model, applied in list(self._applying.items()):
            now = status.deployment(applied.id)
            if now and (now.epoch < applied.epoch or now.is_starting):
                continue
            del self._applying[model]
            if (
                now
                and now.state == "ready"
                and (now.plan, now.workload) == (applied.plan, applied.workload)
            ):
                entry = RememberedDeployment(
                    request=now.request(now.plan), applied_s=self._now_s(model)
                )
                self._merge(History(deployments={model: entry}))

    def _measure_in_use(self, status: Status) -> None:
        """Only a deployment's coordinator does this, so that each entry is written once."""
        own = [item for item in status.deployments if item.coordinator == status.this_mac.name]
        now_s = time.monotonic()
        self._seen = {item.id: self._seen.get(item.id, ((), now_s)) for item in own}
        for deployment in own:
            stats, seen_s = self._seen[deployment.id]
            is_due = not deployment.is_answering or now_s > seen_s + _BUSY_INTERVAL_S
            if is_due and stats != deployment.tallies:
                self._seen[deployment.id] = deployment.tallies, now_s
                if seen := seen_in_use(deployment, status, time.time()):
                    known = (item for item in self.value.measurements if item.key == seen.key)
                    if adds_news(seen, next(known, None)):
                        self._record(seen)

    def _record(self, measurement: PlanMeasurement) -> None:
        dated = measurement.model_copy(update={"measured_s": self._now_s(measurement.model)})
        self._merge(History(measurements=(dated,)))

    def _now_s(self, model: str) -> float:
        """The time, or a later one if a Mac with a fast clock wrote the model's latest entry."""
        return max(time.time(), self.value.latest_s(model) + 0.001)

    def _merge(self, other: History) -> None:
        if (merged := self.value.merged(other)) is not self.value:
            self.value = merged
            self._changes.notify()

    async def _keep_saved(self) -> None:
        while await self._changes.until(lambda: self.value is not self._saved):
            await asyncio.to_thread(self._save)

    def _save(self) -> None:
        """If the file cannot be written, the history is still kept in memory."""
        value, saved, self._saved = self.value, self._saved, self.value
        if value is not saved and self.problem is None:
            try:
                write_stored(self._path, value)
            except OSError as error:
                _log.warning("%s could not be saved: %s", self._path, error)

    async def _share(self) -> None:
        sent: dict[str, History] = {}

        def due() -> list[str]:
            online = self._peers.online_reports()
            for peer_id in sent.keys() - online.keys():
                del sent[peer_id]
            unsent = (key for key in online if sent.get(key) is not self.value)
            return list(unsent) if self.value.revision else []

        async def send(peer_id: str) -> None:
            value = self.value
            with suppress(ThunderloomError):
                await self._peers.endpoint(peer_id).call(MERGE_HISTORY, value)
                sent[peer_id] = value
                return
            await asyncio.sleep(_RETRY_S)

        while await self._changes.until(due):
            await asyncio.gather(*map(send, due()))


async def sending_history_once(
    statuses: AsyncGenerator[Status, None],
) -> AsyncGenerator[Status, None]:
    """Leave an unchanged history out of a stream of statuses. `Client.watch` puts it back."""
    revision = None
    async with aclosing(statuses):
        async for status in statuses:
            is_sent, revision = status.history.revision == revision, status.history.revision
            yield (
                status.model_copy(update={"history": History(revision=revision)})
                if is_sent
                else status
            )

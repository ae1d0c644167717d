"""Starts and stops deployments, and tracks the active one, which the chat and the plots use."""

import asyncio
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment, DeployRequest, ImprovementPolicy
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, OnProblems, Problems, ignore
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.settings.preferences import Preferences


class DeploymentList(QObject):
    changed = Signal()
    needs_consent = Signal(object, object)  # the request, and why it would be slow

    def __init__(self, agent: AgentState, preferences: StoredFile[Preferences]) -> None:
        super().__init__()
        self.all: tuple[Deployment, ...] = ()
        self.submitting: set[str] = set()  # models whose request the agent has yet to answer
        self.refusals: dict[str, Problems] = {}  # by model
        self.phase = agent.phase  # deployments are known only while connected
        self._agent = agent
        self._preferences = preferences
        self._chosen: str | None = None
        self._ready_jobs: dict[str, BackgroundJob] = {}
        agent.changed.connect(self._refresh)

    @property
    def active(self) -> Deployment | None:
        """The deployment that the user chose, or else one that accepts requests, or else any."""
        return min(
            self.all,
            key=lambda item: (item.model != self._chosen, not item.takes_requests),
            default=None,
        )

    @property
    def live(self) -> tuple[Deployment, ...]:
        return tuple(item for item in self.all if item.state != "failed")

    @property
    def improvements(self) -> ImprovementPolicy:
        """The active deployment's setting, which another Mac may have set, or else the default."""
        return (self.active or self._preferences.value).improvements

    def activate(self, model: str) -> None:
        self._chosen = model
        self.changed.emit()

    def deploy(self, request: DeployRequest) -> None:
        if "improvements" not in request.model_fields_set:
            request = request.model_copy(
                update={"improvements": self._preferences.value.improvements}
            )
        self._forget(request.model)
        self.submitting.add(request.model)
        self._agent.call(
            lambda client: client.deploy(request),
            lambda deployment: self._on_accepted(request, deployment),
            lambda problems: self._on_refused(request, problems),
        )
        self.activate(request.model)

    def deploy_slowly(self, request: DeployRequest) -> None:
        self.deploy(request.model_copy(update={"allow_slow_device": True}))

    def take_offer(self, model: str) -> None:
        if (running := self._agent.status.deployment_of(model)) and running.offer:
            self.deploy(running.request(running.offer.plan))

    def set_improvements(self, improvements: ImprovementPolicy) -> None:
        """Set what happens when a better plan is found, for running and future deployments."""

        def send(deployment: Deployment) -> None:
            failed = partial(self._report, deployment.model)
            self._agent.call(
                lambda client: client.set_improvements(deployment.id, improvements), ignore, failed
            )

        self._preferences.update(improvements=improvements)
        for deployment in self.live:
            send(deployment)

    def stop(self, deployment: Deployment) -> None:
        self._forget(deployment.model)
        self._agent.call(
            lambda client: client.stop(deployment.id),
            ignore,
            lambda problems: self._report(deployment.model, problems),
        )

    def stop_all(self, done: Callable[[], object], failed: OnProblems) -> None:
        ids = [deployment.id for deployment in self.all]
        embedding = [worker.model for worker in self._agent.status.embedding_workers]
        self._agent.call(
            lambda client: asyncio.gather(*map(client.stop, ids), *map(client.unload, embedding)),
            lambda _: done(),
            failed,
        )

    def dismiss_refusal(self, model: str) -> None:
        if self.refusals.pop(model, None):
            self.changed.emit()

    def _on_accepted(self, request: DeployRequest, deployment: Deployment) -> None:
        """Wait only to catch a slow-device error: this window made the request, so it must ask."""
        self.submitting.discard(request.model)
        self._ready_jobs[request.model] = self._agent.call(
            lambda client: client.wait_ready(deployment.id),
            ignore,
            lambda problems: self._ask_if_slow(request, problems),
        )
        self.activate(deployment.model)

    def _on_refused(self, request: DeployRequest, problems: Problems) -> None:
        self.submitting.discard(request.model)
        self._report(request.model, () if self._ask_if_slow(request, problems) else problems)

    def _ask_if_slow(self, request: DeployRequest, problems: Problems) -> bool:
        is_slow = all(problem.code == "slow_device" for problem in problems)
        if is_slow:
            self.needs_consent.emit(request, problems)
        return is_slow

    def _report(self, model: str, problems: Problems) -> None:
        self.refusals[model] = problems
        self.changed.emit()

    def _forget(self, model: str) -> None:
        self.refusals.pop(model, None)
        self._ready_jobs.pop(model, BackgroundJob()).cancel()

    def _refresh(self) -> None:
        latest = self._agent.status.deployments, self._agent.phase
        if latest != (self.all, self.phase):
            self.all, self.phase = latest
            self.changed.emit()

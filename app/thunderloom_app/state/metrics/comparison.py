"""The measured plans of the model on the board, and the search for its fastest."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from thunderloom.bench.report import BenchmarkProgress
from thunderloom.domain.deployment import DeployRequest
from thunderloom.planner.comparison import ComparedPlan, compare_plans, plan_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems, ignore
from thunderloom_app.state.placement.plan_draft import PlanDraft

if TYPE_CHECKING:
    from thunderloom.bench.tune import TuneReport
    from thunderloom.protocol.client import Client


class PlanComparison(QObject):
    changed = Signal()
    needs_consent = Signal(object, object)  # a function that goes on, and why it would be slow

    def __init__(
        self, agent: AgentState, plan_draft: PlanDraft, background: BackgroundRunner
    ) -> None:
        super().__init__()
        self.rows: list[ComparedPlan] | None = None  # None until they have been worked out
        self.tuned_model: str | None = None  # that `progress` and `problems` are about
        self.progress: BenchmarkProgress | None = None  # while plans are being timed
        self.problems: Problems = ()
        self._agent = agent
        self._plan_draft = plan_draft
        self._background = background
        self._inputs: tuple[object, ...] = (None,)
        self._compare_job, self._tune_job = BackgroundJob(), BackgroundJob()
        plan_draft.changed.connect(self._refresh)

    def find_fastest(self) -> None:
        if placement := self._plan_draft.placement:
            self._start(placement.request)

    def cancel(self) -> None:
        """The model goes back to how it ran before."""
        self._tune_job.cancel()
        self._report(())

    def forget(self) -> None:
        if model := self._plan_draft.model:
            self.tuned_model = model
            self._agent.call(lambda client: client.forget_model(model), ignore, self._report)

    def _start(self, request: DeployRequest) -> None:
        self._tune_job.cancel()
        self.tuned_model, self.problems = request.model, ()
        self.progress = BenchmarkProgress("Starting", 0)
        events = partial(_events, request)
        self._tune_job = self._agent.stream(events, self._on_event, partial(self._on_end, request))
        self.changed.emit()

    def _on_event(self, event: BenchmarkProgress | TuneReport) -> None:
        if isinstance(event, BenchmarkProgress):
            self.progress = event
        else:
            self.problems = tuple(
                why.model_copy(update={"cause": f"{plan_title(plan)} was not timed. {why.cause}"})
                for plan, why in event.failures.items()
            )
            if self._plan_draft.model == self.tuned_model:
                self._plan_draft.edit(event.winner)
        self.changed.emit()

    def _on_end(self, request: DeployRequest, problems: Problems) -> None:
        if problems and all(problem.code == "slow_device" for problem in problems):
            allowed = request.model_copy(update={"allow_slow_device": True})
            self.needs_consent.emit(partial(self._start, allowed), problems)
            problems = ()
        self._report(problems or self.problems)

    def _report(self, problems: Problems) -> None:
        self.progress, self.problems = None, problems
        self.changed.emit()

    def _refresh(self) -> None:
        spec, status = self._plan_draft.spec, self._agent.status
        nodes = [(node.name, node.online, node.settings, node.speeds) for node in status.nodes]
        inputs = spec, status.history, status.links, nodes
        if inputs == self._inputs:
            return
        if spec is not self._inputs[0]:
            self._show(None)
        self._inputs = inputs
        self._compare_job.cancel()
        if spec:
            work = partial(compare_plans, spec, status)
            self._compare_job = self._background.compute(work, self._show, self._report)

    def _show(self, rows: list[ComparedPlan] | None) -> None:
        self.rows = rows
        self.changed.emit()


def _events(
    request: DeployRequest, client: Client
) -> AsyncGenerator[BenchmarkProgress | TuneReport, None]:
    # Imported late: it pulls in the HTTP client, which would delay the window's start.
    from thunderloom.bench.tune import tune

    return tune(client, request)

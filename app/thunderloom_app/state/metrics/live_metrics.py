"""Streams the samples and events of the model on the board, for the plots."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.metrics import EngineStats, StepSample
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, OnProblems, Problems
from thunderloom_app.state.cluster.activity import ActivityState
from thunderloom_app.state.files import export
from thunderloom_app.state.metrics.axes import Capacities
from thunderloom_app.state.metrics.csv_export import as_csv
from thunderloom_app.state.metrics.marks import PlotMark, event_marks
from thunderloom_app.state.metrics.timeline import SampleTimeline
from thunderloom_app.state.metrics.trace import as_trace
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.state.throttle import Throttle

_REDRAW_MS = 100
_RETRY_MS = 2000
_KEPT_MODELS = 4


@dataclass
class _ModelMetrics:
    """What is known of one model. It outlasts the model's deployments."""

    timeline: SampleTimeline
    tallies: tuple[EngineStats, ...] = ()
    deployment_ids: set[str] = field(default_factory=set)
    nodes: set[str] = field(default_factory=set)  # every node that it has used


class LiveMetrics(QObject):
    changed = Signal()

    def __init__(
        self,
        agent: AgentState,
        plan_draft: PlanDraft,
        activity: ActivityState,
        background: BackgroundRunner,
    ) -> None:
        super().__init__()
        self.model: str | None = None
        self.is_running = False
        self.events: list[PlotMark] = []
        self.problems: Problems = ()
        self.capacities: Capacities = {}  # kept after a link is lost, as the history still shows it
        self._agent = agent
        self._plan_draft = plan_draft
        self._activity = activity
        self._background = background
        self._models: dict[str | None, _ModelMetrics] = {}  # the latest shown last
        self._streamed_id: str | None = None
        self._job = BackgroundJob()
        self._redraw = Throttle(self, _REDRAW_MS, self.changed.emit)
        self._retry = Throttle(self, _RETRY_MS, self._resume)
        background.closed.connect(self._retry.stop)
        plan_draft.changed.connect(self._follow)
        agent.changed.connect(self._read_capacities)
        activity.changed.connect(self._read_events)

    @property
    def timeline(self) -> SampleTimeline | None:
        return known.timeline if (known := self._models.get(self.model)) else None

    @property
    def tallies(self) -> tuple[EngineStats, ...]:
        """Those of the timeline's plan. They are the last reported ones once it has stopped."""
        return known.tallies if (known := self._models.get(self.model)) else ()

    def export(self, path: Path, failed: OnProblems) -> None:
        if (timeline := self.timeline) and (model := self.model):
            text = partial(as_csv, model, timeline.series, self.capacities, self.events)
            if path.suffix.lower() == ".json":
                text = partial(as_trace, model, timeline.plan, timeline.series, self.events)
            export(self._background, path, text, failed)

    def _follow(self) -> None:
        model = self._plan_draft.model
        deployment = self._agent.status.deployment_of(model or "")
        is_running = deployment is not None and deployment.is_live
        is_other = (model, is_running) != (self.model, self.is_running)
        if model != self.model:
            self._job.cancel()
            self.model, self._streamed_id, self.problems = model, None, ()
            if known := self._models.pop(model, None):
                self._models[model] = known
            self._read_events()
        self.is_running = is_running
        if deployment:
            self._track(deployment)
        if is_other:
            self.changed.emit()

    def _track(self, deployment: Deployment) -> None:
        if (known := self._models.get(self.model)) is None:
            known = self._models[self.model] = _ModelMetrics(SampleTimeline(deployment.plan))
            self._models = dict(list(self._models.items())[-_KEPT_MODELS:])
        timeline = known.timeline
        if (deployment.plan, deployment.tallies) != (timeline.plan, known.tallies):
            timeline.plan, known.tallies = deployment.plan, deployment.tallies
            self._redraw.request()
        has_drafter = any(stats.drafter_acceptance for stats in deployment.tallies)
        timeline.has_draft_model = has_drafter or bool(deployment.workload.tuning.draft_model)
        if deployment.id not in known.deployment_ids or not known.nodes >= {*deployment.plan.nodes}:
            known.deployment_ids.add(deployment.id)
            known.nodes.update(deployment.plan.nodes)
            self._read_events()
        if deployment.is_live and deployment.id != self._streamed_id:
            after_s = float(timeline.series.ended_s[-1]) if len(timeline.series) else 0.0
            self._job.cancel()
            self._streamed_id = deployment.id
            self._job = self._agent.stream(
                lambda client: client.samples(deployment.id, after_s),
                partial(self._on_samples, known),
                self._on_end,
            )

    def _read_events(self) -> None:
        known, events = self._models.get(self.model), self._activity.events
        self.events = event_marks(events, known.deployment_ids, known.nodes) if known else []
        self._redraw.request()

    def _read_capacities(self) -> None:
        measured = {
            (link.source, link.target): link.capacity_bytes_per_s
            for link in self._agent.status.links
            if link.capacity_bytes_per_s
        }
        if not measured.items() <= self.capacities.items():
            self.capacities = {**self.capacities, **measured}
            self._redraw.request()

    def _on_samples(self, known: _ModelMetrics, samples: tuple[StepSample, ...]) -> None:
        known.timeline.extend(samples)
        if not known.nodes.issuperset(nodes := known.timeline.series.axes.nodes):
            known.nodes.update(nodes)
            self._read_events()
        self.problems = ()
        self._redraw.request()

    def _on_end(self, problems: Problems) -> None:
        """Retry the stream: the deployment may continue, as when its coordinator comes back."""
        self.problems = problems
        self._retry.request()
        self.changed.emit()

    def _resume(self) -> None:
        self._streamed_id = None
        self._follow()

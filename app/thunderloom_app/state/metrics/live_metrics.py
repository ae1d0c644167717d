"""Streams the active deployment's samples and events, for the plots."""

from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.metrics import EngineStats, StepSample
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, OnProblems, Problems
from thunderloom_app.state.cluster.activity import ActivityState
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.files import export
from thunderloom_app.state.metrics.axes import Capacities
from thunderloom_app.state.metrics.marks import PlotMark, event_marks
from thunderloom_app.state.metrics.timeline import SampleTimeline
from thunderloom_app.state.metrics.timeline_report import as_csv
from thunderloom_app.state.metrics.trace import as_trace
from thunderloom_app.state.throttle import Throttle

_REDRAW_MS = 100
_RETRY_MS = 2000


class LiveMetrics(QObject):
    changed = Signal()

    def __init__(
        self,
        agent: AgentState,
        deployments: DeploymentList,
        activity: ActivityState,
        background: BackgroundRunner,
    ) -> None:
        super().__init__()
        self.timeline: SampleTimeline | None = None
        self.events: list[PlotMark] = []
        self.problems: Problems = ()
        self.capacities: Capacities = {}  # kept after a link is lost, as the history still shows it
        self.tallies: tuple[EngineStats, ...] = ()
        self._agent = agent
        self._deployments = deployments
        self._activity = activity
        self._background = background
        self._deployment_id = ""
        self._nodes: set[str] = set()  # every node that the deployment has used
        self._job: BackgroundJob | None = None
        self._redraw = Throttle(self, _REDRAW_MS, self.changed.emit)
        self._retry = Throttle(self, _RETRY_MS, self._follow)
        background.closed.connect(self._retry.stop)
        deployments.changed.connect(self._follow)
        agent.changed.connect(self._read_capacities)
        activity.changed.connect(self._read_events)

    def export(self, path: Path, failed: OnProblems) -> None:
        if timeline := self.timeline:
            text = partial(as_csv, timeline.series, self.capacities, self.events)
            if path.suffix.lower() == ".json":
                text = partial(as_trace, timeline.plan, timeline.series, self.events)
            export(self._background, path, text, failed)

    def _follow(self) -> None:
        deployment = self._deployments.active
        if (deployment.id if deployment else "") != self._deployment_id:
            self._reset(deployment)
        if deployment and (timeline := self.timeline):
            if (deployment.plan, deployment.tallies) != (timeline.plan, self.tallies):
                timeline.plan, self.tallies = deployment.plan, deployment.tallies
                self._redraw.request()
            timeline.has_draft_model = bool(deployment.workload.tuning.draft_model)
            self._add_nodes(deployment.plan.nodes)
            if self._job is None and deployment.is_live:
                after_s = float(timeline.series.ended_s[-1]) if len(timeline.series) else 0.0
                self._job = self._agent.stream(
                    lambda client: client.samples(deployment.id, after_s),
                    self._on_samples,
                    self._on_end,
                )

    def _reset(self, deployment: Deployment | None) -> None:
        if self._job:
            self._job.cancel()
        self._deployment_id, self._nodes, self._job = (
            deployment.id if deployment else "",
            set(),
            None,
        )
        self.timeline = SampleTimeline(deployment.plan) if deployment else None
        self.events, self.problems, self.tallies = [], (), ()
        self.changed.emit()

    def _add_nodes(self, nodes: tuple[str, ...]) -> None:
        if not self._nodes.issuperset(nodes):
            self._nodes.update(nodes)
            self._read_events()

    def _read_events(self) -> None:
        self.events = event_marks(self._activity.events, self._deployment_id, self._nodes)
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

    def _on_samples(self, samples: tuple[StepSample, ...]) -> None:
        if self.timeline:
            self.timeline.extend(samples)
            self._add_nodes(self.timeline.series.axes.nodes)
            self.problems = ()
            self._redraw.request()

    def _on_end(self, problems: Problems) -> None:
        """Retry the stream: the deployment may continue, as when its coordinator comes back."""
        self.problems, self._job = problems, None
        self._retry.request()
        self.changed.emit()

"""The plan draft: the chosen model, and the plan being edited for it before it is applied."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import (
    DEFAULT_CONTEXT_TOKENS,
    Deployment,
    DeployRequest,
    Workload,
)
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import Goal
from thunderloom.domain.tuning import Tuning
from thunderloom.planner.decision import as_it_would_run
from thunderloom.planner.history import remembered_request
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems, ignore
from thunderloom_app.state.mac_source import MacSource, SpecReader
from thunderloom_app.state.placement.constraints import PlanConstraints
from thunderloom_app.state.placement.draft_model_specs import DraftModelSpecs
from thunderloom_app.state.placement.edit_history import EditHistory, PlanConfig
from thunderloom_app.state.placement.pins import Pins, pins_kept_by
from thunderloom_app.state.placement.placement import Placement
from thunderloom_app.state.placement.plan_search import PlanSearch


class PlanDraft(QObject):
    """Follows the running plan, the remembered one or the search until edited.

    Each model has its own undo history.
    """

    changed = Signal()
    spec_read = Signal(str)  # carries the model's full reference
    spec_failed = Signal(object)  # carries the problems

    def __init__(
        self, macs: MacSource, describe: SpecReader, background: BackgroundRunner, goal: Goal
    ) -> None:
        super().__init__()
        self.macs = macs
        self.goal = goal
        self.search = PlanSearch(background)
        self.model: str | None = None
        self.spec: ModelSpec | None = None
        self.model_problems: Problems = ()
        self.placement: Placement | None = None
        self.running: Deployment | None = None
        self._describe = describe
        self._describe_job = BackgroundJob()
        self._histories: dict[str | None, EditHistory] = defaultdict(EditHistory)
        self._draft_model_specs = DraftModelSpecs(describe)
        for source in (macs, self.search, self._draft_model_specs):
            source.changed.connect(self._refresh)

    @property
    def history(self) -> EditHistory:
        return self._histories[self.model]

    @property
    def is_applied(self) -> bool:
        """Whether this plan and workload are already running or loading."""
        if self.placement is None or self.running is None or self.running.state == "failed":
            return False
        return replace(self.placement.config, pins={}) == _config_of(self.running)

    def choose(self, model: str, then: Callable[[str], object] = ignore) -> None:
        """Switch to `model`. `then` gets its full reference once its spec has been read."""
        self._describe_job.cancel()
        self.search.clear()
        self.model, self.model_problems = model, ()
        self.spec = self.placement = self.running = None
        self._draft_model_specs.forget_failures()
        self._describe_job = self._describe(
            model, lambda spec: self._on_spec(spec, then), self._fail
        )
        self.changed.emit()

    def edit(
        self, plan: Plan | None = None, workload: Workload | None = None, pins: Pins | None = None
    ) -> None:
        """Make one undoable edit. An automatic plan stays automatic if only `workload` is given."""
        if self.placement is None:
            return
        shown = self.placement.config
        is_automatic = plan is None and pins is None and self._config().plan is None
        plan = plan or self.placement.plan
        pins = pins_kept_by(plan, shown.pins if pins is None else pins)
        edited = PlanConfig(plan, workload or shown.workload, pins)
        if edited != shown:
            self.history.record(shown, replace(edited, plan=None) if is_automatic else edited)
        elif not is_automatic and self._config().plan is None:
            self.history.edited = edited
        self._refresh()

    def tune(self, tuning: Tuning) -> None:
        """Set the tuning. The interleaved schedule also interleaves the plan, in the same edit."""
        if placement := self.placement:
            workload = placement.config.workload.model_copy(update={"tuning": tuning})
            interleaved = replace(placement.constraints, workload=workload).interleaved(
                placement.plan
            )
            self._draft_model_specs.forget_failures()
            self.edit(interleaved if tuning.schedule == "interleaved" else None, workload)

    def set_goal(self, goal: Goal) -> None:
        self.goal = goal
        self._refresh()

    def reset(self, config: PlanConfig) -> None:
        """Show `config`, and clear the undo history."""
        self._histories[self.model] = EditHistory(config)
        self.search.clear()
        self._refresh()

    def revert(self) -> None:
        if self.running:
            self.edit(self.running.plan, self.running.workload)

    def undo(self) -> None:
        if self.placement and self.history.past:
            self.history.undo(self.placement.config)
            self._refresh()

    def redo(self) -> None:
        if self.placement and self.history.future:
            self.history.redo(self.placement.config)
            self._refresh()

    def _on_spec(self, spec: ModelSpec, then: Callable[[str], object]) -> None:
        self.spec, self.model = spec, spec.source.ref
        self.spec_read.emit(self.model)
        self._refresh()
        then(self.model)

    def _fail(self, problems: Problems) -> None:
        self.model_problems = problems
        self.spec_failed.emit(problems)
        self.changed.emit()

    def _refresh(self) -> None:
        if spec := self.spec:
            self._track_running(self.macs.status.deployment_of(spec.source.ref))
            self.placement = self._check(spec) if self.macs.status.nodes else None
        self.changed.emit()

    def _track_running(self, running: Deployment | None) -> None:
        """Unedited, the plan draft tracks the running plan, and keeps it when the model stops.

        An edit is kept until the deployment runs it, so a rolled-back change can be corrected.
        """
        history, edited = self.history, self.history.edited
        has_settled = running and running.state not in ("changing", "recovering")
        if (
            running
            and has_settled
            and edited
            and self._with_shown_plan(edited) == _config_of(running)
        ):
            history.edited = None
        elif self.running and not running and not history.edited:
            is_remembered = self.model in self.macs.status.history.deployments
            history.edited = None if is_remembered else _config_of(self.running)
        self.running = running

    def _with_shown_plan(self, config: PlanConfig) -> PlanConfig:
        shown = self.placement.plan if self.placement else None
        return replace(config, plan=config.plan or shown)

    def _config(self) -> PlanConfig:
        if config := self.history.edited or (self.running and _config_of(self.running)):
            return config
        if self.model in self.macs.status.history.deployments:
            return self._remembered(remembered_request(self.macs.status, self.model))
        return PlanConfig(None, Workload.default_for(self.spec) if self.spec else Workload())

    def _remembered(self, request: DeployRequest) -> PlanConfig:
        tokens = request.context_tokens or DEFAULT_CONTEXT_TOKENS
        workload = Workload(
            context_tokens=tokens, concurrency=request.concurrency, tuning=request.tuning
        )
        return PlanConfig(request.plan, workload)

    def _check(self, spec: ModelSpec) -> Placement | None:
        config = self._config()
        tuning = config.workload.tuning
        spec = spec.drafted_for(tuning, self._draft_model_specs.spec_of(tuning.draft_model))
        constraints = PlanConstraints(
            as_it_would_run(spec, config.plan, config.workload, self.macs.status),
            self.macs.status,
            config.workload,
            self.running.id if self.running else None,
            config.pins,
        )
        self.search.update(constraints, self.goal)
        plan, last = config.plan or self.search.initial_plan, self.placement
        is_busy = bool(self.running and self.running.is_answering)
        if last and last.plan == plan and last.is_valid_for(constraints, roughly=is_busy):
            return last
        draft_model_problems = self._draft_model_specs.problems.get(tuning.draft_model, ())
        return Placement.of(plan, constraints, draft_model_problems) if plan else None


def _config_of(deployment: Deployment) -> PlanConfig:
    return PlanConfig(deployment.plan, deployment.workload)

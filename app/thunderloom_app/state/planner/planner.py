"""The Planner screen: a plan draft on a simulated cluster. It needs no agent and no network."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.cluster_file import ClusterFile
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.speed import Goal
from thunderloom.domain.status import Status
from thunderloom.models.planner_inputs.cluster_files import read_cluster
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, OnProblems
from thunderloom_app.state.files import StoredFile, export
from thunderloom_app.state.mac_source import MacSource
from thunderloom_app.state.placement.edit_history import PlanConfig
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.planner.simulated_macs import SimulatedMacs


class PlannerFile(Frozen):
    version: Literal[1] = 1
    cluster: ClusterFile | None = None  # None stands for the real Macs
    model: str | None = None
    bits: str | None = None  # None keeps the published quantisation
    goal: Goal = "reply"
    workload: Workload = Workload()
    plan: Plan | None = None  # None means the best plan that the search finds
    pins: dict[int, str] = Field(default_factory=dict)


class PlannerState:
    def __init__(self, background: BackgroundRunner, path: Path, real: MacSource) -> None:
        self.file = StoredFile(background, path, PlannerFile())
        self.macs = SimulatedMacs(real, self.file.value.cluster)
        # Connected before the plan draft is, so that no search uses a stale plan.
        self.macs.changed.connect(self._on_macs_changed)
        self.plan_draft = PlanDraft(self.macs, self._describe, background, self.file.value.goal)
        self.editor = PlanEditor(self.plan_draft)
        self._background = background
        self._usable_bytes = _usable_bytes(self.macs.status)
        self.plan_draft.spec_read.connect(self._restore)
        self.plan_draft.changed.connect(self._save)

    def ensure_loaded(self) -> None:
        """Called when the screen is shown. Nothing is read or searched before that."""
        if self.plan_draft.model is None and (model := self.file.value.model):
            self.plan_draft.choose(model)

    def choose_model(self, model: str) -> None:
        self.file.update(model=model, plan=None, pins={})
        self.plan_draft.choose(model)

    def choose_bits(self, bits: str | None) -> None:
        self.file.update(bits=bits, plan=None)
        if model := self.file.value.model:
            self.plan_draft.choose(model)

    def open_cluster(self, path: Path) -> None:
        self._background.compute(partial(read_cluster, path), self.macs.use, self.macs.report)

    def save_cluster(self, path: Path) -> None:
        try:
            text = self.macs.as_file().model_dump_json(indent=2, exclude_none=True)
        except ThunderloomError as error:
            self.macs.report(error.problems)
        else:
            export(self._background, path, lambda: f"{text}\n", self.macs.report)

    def _describe(
        self, model: str, done: Callable[[ModelSpec], object], failed: OnProblems
    ) -> BackgroundJob:
        # The chosen quantisation does not apply to a draft model.
        bits = self.file.value.bits if model == self.plan_draft.model else None
        return self._background.compute(partial(describe_for_planning, model, bits), done, failed)

    def _restore(self) -> None:
        """Restore the saved plan, workload and pins, as far as they suit this model and cluster."""
        if spec := self.plan_draft.spec:
            saved = self.file.value
            tokens = min(saved.workload.context_tokens, max(16, spec.max_context or 1 << 24))
            workload = saved.workload.model_copy(update={"context_tokens": tokens})
            pins = {layer: node for layer, node in saved.pins.items() if node in self._usable_bytes}
            self.plan_draft.reset(PlanConfig(saved.plan, workload, pins))

    def _on_macs_changed(self) -> None:
        """Changing the Macs resets the plan. Changing the links keeps it, for comparing them."""
        if not self.macs.problems:
            self.file.update(cluster=self.macs.cluster)
        before = self._usable_bytes
        self._usable_bytes = _usable_bytes(self.macs.status) or before
        if before != self._usable_bytes:
            if before:  # empty if the real Macs have only now appeared
                self.file.update(plan=None)
            self._restore()

    def _save(self) -> None:
        plan_draft = self.plan_draft
        if plan_draft.placement and (config := plan_draft.history.edited):
            pins = dict(config.pins)
            self.file.update(
                goal=plan_draft.goal, plan=config.plan, workload=config.workload, pins=pins
            )


def _usable_bytes(status: Status) -> dict[str, int | None]:
    return {node.name: node.usable_bytes for node in status.nodes}

"""Edits the plan draft: the selected layers, the preview of a drag, and a rejected drop."""

from dataclasses import dataclass
from typing import Literal

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import Prediction
from thunderloom.planner import edits
from thunderloom_app.state.placement.auto_place import AutoPlace
from thunderloom_app.state.placement.constraints import EditOutcome
from thunderloom_app.state.placement.pins import pinnable
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.state.placement.prediction_text import prediction_basis

DropAction = Literal["move", "share"]


@dataclass(frozen=True)
class LayerSelection:
    replica: int
    layers: range


class PlanEditor(QObject):
    changed = Signal()

    def __init__(self, plan_draft: PlanDraft) -> None:
        super().__init__()
        self.plan_draft = plan_draft
        self.selection: LayerSelection | None = None
        self.preview: EditOutcome | None = None
        self.rejected_edit: EditOutcome | None = None
        self._previewed_plan: Plan | None = None
        self._last_seen: tuple[str | None, Plan | None] = (None, None)
        self.auto_place = AutoPlace(plan_draft)
        # Emitted on every plan draft change.
        self.auto_place.changed.connect(self._on_plan_draft_changed)

    @property
    def shown_plan(self) -> Plan | None:
        shown = self.preview or self.plan_draft.placement
        return shown.plan if shown else None

    @property
    def is_preview_adjusted(self) -> bool:
        """Whether the dragged layers will not stay where they are selected."""
        preview = self.preview
        return bool(
            preview and preview.verdict != "refused" and preview.plan != self._previewed_plan
        )

    @property
    def shown_prediction(self) -> Prediction | None:
        shown = self.preview or self.plan_draft.placement
        return shown.prediction if shown else None

    @property
    def shown_basis(self) -> str:
        """What the shown prediction is based on, or why there is none."""
        placement, prediction = self.plan_draft.placement, self.shown_prediction
        if placement is None:
            return ""
        return (
            prediction_basis(prediction, placement.config.workload)
            if prediction
            else placement.why_no_prediction
        )

    @property
    def can_pin(self) -> bool:
        placement, selection = self.plan_draft.placement, self.selection
        if placement is None or selection is None:
            return False
        free = pinnable(placement.plan, selection.replica).keys() - placement.config.pins.keys()
        return not free.isdisjoint(selection.layers)

    @property
    def can_unpin(self) -> bool:
        pins = self.plan_draft.placement.config.pins if self.plan_draft.placement else {}
        return any(self.selection is None or layer in self.selection.layers for layer in pins)

    @property
    def selected_stage(self) -> tuple[int, int] | None:
        """The replica and stage in which the selection starts."""
        placement, selection = self.plan_draft.placement, self.selection
        if placement is None or selection is None:
            return None
        stages = placement.plan.replicas[selection.replica].stages
        found = (at for at, stage in enumerate(stages) if selection.layers.start in stage.layers)
        return selection.replica, next(found, 0)

    def select(self, replica: int, layers: range) -> None:
        if placement := self.plan_draft.placement:
            self.selection = LayerSelection(
                replica, edits.widen_to_safe_cuts(placement.spec, layers)
            )
            self.changed.emit()

    def select_stage(self, replica: int, stage: int) -> None:
        if placement := self.plan_draft.placement:
            self.select(replica, placement.plan.replicas[replica].stages[stage].layers)

    def select_next_stage(self) -> None:
        if placement := self.plan_draft.placement:
            order = [
                (index, stage)
                for index, replica in enumerate(placement.plan.replicas)
                for stage in range(len(replica.stages))
            ]
            at = order.index(self.selected_stage) + 1 if self.selected_stage else 0
            self.select_stage(*order[at % len(order)])

    def deselect(self) -> None:
        self.selection = None
        self.changed.emit()

    def plan_after_drop(self, drop: DropAction, node: str) -> Plan | None:
        """The plan after dropping the selection on `node`. None if that changes nothing."""
        placement, selection = self.plan_draft.placement, self.selection
        if placement is None or selection is None:
            return None
        edit = edits.assign_layers if drop == "move" else edits.share_layers
        plan = edit(placement.plan, selection.replica, selection.layers, node)
        return None if plan == placement.plan else plan

    def nudge_boundary(self, step: Literal[-1, 1]) -> None:
        """Move the selected stage's end, or the last stage's start, to the next safe cut."""
        placement, selected = self.plan_draft.placement, self.selected_stage
        if placement is None or selected is None:
            return
        replica, stage = selected
        stages = placement.plan.replicas[replica].stages
        after = min(stage + 1, len(stages) - 1)
        candidates = range(stages[after].first + step, placement.spec.layer_count * step, step)
        if after and (cuts := edits.safe_cuts(placement.spec, candidates)):
            self.commit(
                edits.move_boundary(placement.spec, placement.plan, replica, after, cuts[0])
            )
            self.select_stage(replica, stage)

    def pin(self) -> None:
        if (placement := self.plan_draft.placement) and self.selection:
            holders = pinnable(placement.plan, self.selection.replica)
            chosen = {layer: holders[layer] for layer in self.selection.layers if layer in holders}
            self.plan_draft.edit(pins={**placement.config.pins, **chosen})

    def unpin(self) -> None:
        """Unpin the selected layers, or all layers if none is selected."""
        if placement := self.plan_draft.placement:
            pins = placement.config.pins
            freed = self.selection.layers if self.selection else pins
            self.plan_draft.edit(pins={layer: pins[layer] for layer in pins if layer not in freed})

    def preview_plan(self, plan: Plan | None) -> None:
        """Preview `plan` without changing the plan draft."""
        if plan != self._previewed_plan:
            self._previewed_plan, self.preview = plan, self._evaluate(plan)
            self.changed.emit()

    def commit(self, plan: Plan | None) -> None:
        outcome = self._evaluate(plan)
        self._previewed_plan = self.preview = self.rejected_edit = None
        if outcome and outcome.verdict != "refused":
            self.selection = None
            self.plan_draft.edit(outcome.plan)
        else:
            self.rejected_edit = outcome
        self.changed.emit()

    def dismiss_rejected_edit(self) -> None:
        self.commit(None)

    def _evaluate(self, plan: Plan | None) -> EditOutcome | None:
        placement = self.plan_draft.placement
        if plan is None or placement is None:
            return None
        return placement.constraints.evaluate_edit(placement.plan, plan, placement.problems)

    def _on_plan_draft_changed(self) -> None:
        placement = self.plan_draft.placement
        current = self.plan_draft.model, placement.plan if placement else None
        if current != self._last_seen:
            self._last_seen = current
            self.selection = self._previewed_plan = self.preview = self.rejected_edit = None
        self.changed.emit()

"""Suggests a faster plan than the running one. It is always the plan that Auto-place chooses."""

from dataclasses import dataclass

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.plan import Plan, describe_plan
from thunderloom.domain.speed import Goal
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import MIN_GAIN, AssessedPlan, Strategy
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.formatting import counted
from thunderloom_app.state.placement.plan_draft import PlanDraft


@dataclass(frozen=True)
class PlanAdvice:
    action: str
    detail: str
    plan: Plan
    gain: float
    is_measured: bool

    def __str__(self) -> str:
        return f"Another plan {'was' if self.is_measured else 'may be'} {self.gain:.0%} faster."


def advise(
    running: Plan, best: AssessedPlan, predictor: Predictor, goal: Goal
) -> PlanAdvice | None:
    before = AssessedPlan(running, predictor.predict(running), (), None, "").tokens_per_second(goal)
    after = best.tokens_per_second(goal)
    if goal == "context" or not (best.fits and before) or after < before * (1 + MIN_GAIN):
        return None
    is_measured = best.is_measured and goal == "reply"
    detail = (
        f"{'A measured' if is_measured else 'An estimated'} {after:,.1f} tokens/s instead of "
        f"{before:,.1f}: {describe_plan(best.plan)}. Replies continue during the change."
    )
    return PlanAdvice(
        _action_title(running, best.plan), detail, best.plan, after / before - 1, is_measured
    )


def _action_title(old: Plan, new: Plan) -> str:
    if len(new.nodes) == 1:
        return f"Use Only {new.nodes[0]}"
    if Strategy.of(new) is not Strategy.of(old):
        return f"Switch to {Strategy.of(new).title()}"
    before, after = (
        {layer: set(stage.nodes) for stage in plan.stages for layer in stage.layers}
        for plan in (old, new)
    )
    moved = sum(before[layer] != nodes for layer, nodes in after.items())
    return f"Move {counted(moved, 'Layer')}" if moved else "Rebalance"


class PlanAdviser(QObject):
    """Reads the board's own search, while that is for the workload which is running."""

    changed = Signal()

    def __init__(self, plan_draft: PlanDraft, deployments: DeploymentList) -> None:
        super().__init__()
        self.advice: PlanAdvice | None = None
        self._plan_draft = plan_draft
        self._deployments = deployments
        self._inputs: tuple[Plan, AssessedPlan] | None = None
        plan_draft.changed.connect(self._refresh)

    def accept(self) -> None:
        if (running := self._plan_draft.running) and self.advice:
            self._plan_draft.edit(self.advice.plan)
            self._deployments.deploy(running.request(self.advice.plan))

    def _refresh(self) -> None:
        running, search = self._plan_draft.running, self._plan_draft.search
        if not (running and search.query and search.ranked and self._is_advisable(running)):
            self._inputs = None
            self._set_advice(None)
        elif None not in search.pending and self._inputs != (running.plan, search.ranked[0]):
            self._inputs = running.plan, search.ranked[0]
            constraints, goal = search.query
            self._set_advice(advise(*self._inputs, constraints.predictor, goal))

    def _is_advisable(self, running: Deployment) -> bool:
        placement = self._plan_draft.placement
        is_same = placement is not None and placement.config.workload == running.workload
        return is_same and running.state == "ready" and bool(running.tallies)

    def _set_advice(self, advice: PlanAdvice | None) -> None:
        if advice != self.advice:
            self.advice = advice
            self.changed.emit()

"""A plan together with its memory footprints, problems and predicted speed."""

from dataclasses import dataclass
from functools import cached_property

from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import Prediction
from thunderloom.planner.history import remembered_request
from thunderloom.planner.memory_model.footprint import Footprint, footprints
from thunderloom_app.state.background import Problems
from thunderloom_app.state.placement.constraints import PlanConstraints
from thunderloom_app.state.placement.edit_history import PlanConfig


@dataclass(frozen=True)
class Placement:
    plan: Plan
    constraints: PlanConstraints
    footprints: dict[str, Footprint]
    problems: Problems
    prediction: Prediction | None

    @classmethod
    def of(cls, plan: Plan, constraints: PlanConstraints, earlier: Problems = ()) -> "Placement":
        problems = (*earlier, *constraints.problems(plan))
        prediction = None if problems else constraints.predictor.predict(plan)
        return cls(plan, constraints, constraints.footprints(plan), problems, prediction)

    def is_valid_for(self, constraints: PlanConstraints, *, roughly: bool) -> bool:
        """Whether these results are still right for `constraints`.

        With `roughly`, used while the model is busy, the prediction may be stale but not the
        problems.
        """
        if self.awaits_draft_model:
            return False
        if roughly and self.constraints.is_close_to(constraints):
            return constraints.problems(self.plan) == self.problems
        return self.constraints == constraints

    @property
    def spec(self) -> ModelSpec:
        return self.constraints.spec

    @property
    def config(self) -> PlanConfig:
        return PlanConfig(self.plan, self.constraints.workload, self.constraints.pins)

    @cached_property
    def stored_footprints(self) -> dict[str, Footprint]:
        """The footprints if no node widens its weights to float32."""
        return footprints(self.spec, self.plan, self.constraints.workload)

    @cached_property
    def unmeasured(self) -> tuple[str, ...]:
        """The plan's Macs that have neither a preset nor a profile."""
        knows, macs = self.constraints.predictor.knows_speed, self.constraints.nodes
        used = (node for node in macs if node.online and node.name in self.plan.nodes)
        return () if self.prediction else tuple(n.name for n in used if not knows(n.name))

    @property
    def why_no_prediction(self) -> str:
        """Why there is no prediction."""
        if self.problems and all(problem.code == "memory" for problem in self.problems):
            return "There is no speed to estimate, since this plan does not fit."
        if self.unmeasured:
            return f"The speed is unknown until these are measured: {', '.join(self.unmeasured)}."
        if any(problem.code != "memory" for problem in self.problems):
            return "The speed is unknown, since this plan cannot run."
        return "The speed is unknown until the links between these Macs are measured."

    @property
    def awaits_draft_model(self) -> bool:
        """Whether the draft model's spec is unread, so that the footprints leave it out."""
        return bool(self.constraints.workload.tuning.draft_model) and self.spec.draft is None

    @property
    def request(self) -> DeployRequest:
        """The request that Apply sends. It keeps settings not on the board, such as the device."""
        workload, model = self.constraints.workload, self.spec.source.ref
        if (running := self.constraints.status.deployment_of(model)) and running.is_live:
            return running.model_copy(update={"workload": workload}).request(self.plan)
        last = remembered_request(self.constraints.status, model)
        return last.model_copy(update={"plan": self.plan, **dict(workload)})

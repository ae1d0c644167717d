"""Checks plans and edits against a model and a cluster. Pure, so every drag event can call it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import isclose
from typing import Literal

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Load, Node
from thunderloom.domain.plan import Plan, describe_plan
from thunderloom.domain.problem import Problem
from thunderloom.domain.speed import Goal, Prediction
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.planner.edits import nearest_ring
from thunderloom.planner.interleaving import interleave, lap_problems
from thunderloom.planner.memory_model.footprint import Footprint, footprints
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.prediction.node_rates import computes_on_cpu
from thunderloom.planner.search import (
    PROMPT_TOKENS,
    AssessedPlan,
    Strategy,
    best_plans,
    spread_plan,
)
from thunderloom.planner.validation import find_problems
from thunderloom_app.state.placement.pins import Pins, pin_violation

_MEMORY_DRIFT = 0.05  # of a Mac's free memory, which other apps change all the time
_UNEVEN_STAGES = 8

EditVerdict = Literal[
    "fits",
    "short",  # of memory; allowed while editing, as a step towards a plan that fits
    "adjusted",  # not a valid ring, so the outcome holds the nearest plan that is
    "refused",
]


@dataclass(frozen=True)
class EditOutcome:
    """The plan that an edit would produce, with its memory use and predicted speed."""

    plan: Plan
    footprints: dict[str, Footprint]
    verdict: EditVerdict
    explanation: str
    prediction: Prediction | None = None
    fits: bool = False


@dataclass(frozen=True)
class PlanConstraints:
    """Everything that a plan is checked against."""

    spec: ModelSpec
    status: Status
    workload: Workload
    replacing: str | None  # the id of the deployment whose memory counts as free
    pins: Pins = field(default_factory=dict)

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.status.nodes

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(self.spec, self.status, self.workload, PROMPT_TOKENS)

    @property
    def _free_bytes(self) -> dict[str, int]:
        return {node.name: node.free_bytes(self.replacing) for node in self.nodes}

    def problems(self, plan: Plan) -> tuple[Problem, ...]:
        return find_problems(self.spec, plan, self.nodes, self.workload, self.replacing)

    def footprints(self, plan: Plan) -> dict[str, Footprint]:
        """What each node will use. A stage of CPUs computes in float32 if they all have room."""
        needs, free_bytes = footprints(self.spec, plan, self.workload), self._free_bytes
        on_cpu = (node.name for node in self.nodes if node.name in needs and computes_on_cpu(node))
        wide = {name: needs[name].widened(self.spec) for name in on_cpu}
        roomy = {name for name, need in wide.items() if need.total_bytes <= free_bytes[name]}
        widened = (stage.nodes for stage in plan.stages if roomy.issuperset(stage.nodes))
        return needs | {name: wide[name] for names in widened for name in names}

    def best(self, goal: Goal, strategy: Strategy | None) -> tuple[AssessedPlan, ...]:
        """The best plans, ranked. Like `spread`, this is too slow for the UI thread."""
        inputs = self.spec, self.status, self.workload
        options = best_plans(*inputs, goal, strategy, self.pins, self.replacing)
        if strategy is Strategy.HYBRID and _has_token_stage(options[0].plan):
            # Whoever asks for this kind wants it used, and the most throughput balances the stages.
            return best_plans(*inputs, "throughput", strategy, self.pins, self.replacing)
        return options

    def spread(self) -> Plan:
        inputs = self.spec, self.status, self.workload
        return spread_plan(*inputs, pins=self.pins, replacing=self.replacing)

    def is_close_to(self, other: "PlanConstraints") -> bool:
        """Whether the two differ only by small changes in load, which need no new search."""
        free_bytes = zip(self._free_bytes.values(), other._free_bytes.values(), strict=True)
        return self._stable_part == other._stable_part and all(
            isclose(*pair, rel_tol=_MEMORY_DRIFT) for pair in free_bytes
        )

    def interleaved(self, plan: Plan) -> Plan:
        return interleave(self.spec, plan, self.workload, self._free_bytes)

    def why_not_interleaved(self, plan: Plan) -> str | None:
        problems = lap_problems(self.spec, self.interleaved(plan), self.workload, self._free_bytes)
        return next((problem.cause for problem in problems), None)

    def evaluate_edit(self, current: Plan, edited: Plan, known: tuple[Problem, ...]) -> EditOutcome:
        """Judge an edit by the problems that it adds to `known`, those of the current plan."""
        plan = nearest_ring(self.spec, edited)
        needs = self.footprints(plan)
        added = [problem for problem in self.problems(plan) if problem not in known]
        refusals = (str(problem) for problem in added if problem.code != "memory")
        if refusal := pin_violation(plan, self.pins) or next(refusals, None):
            return EditOutcome(current, self.footprints(current), "refused", refusal)
        spare = {
            node.name: node.free_bytes(self.replacing) - needs[node.name].total_bytes
            for node in self.nodes
            if node.name in needs
        }
        name, least = min(spare.items(), key=lambda item: item[1], default=("", 0))
        shortfall = f"{name} would be {format_bytes(-least)} short." if least < 0 else ""
        regrouped = f"Each Mac's layers are kept together: {describe_plan(plan)}." * (
            plan != edited
        )
        if shortfall:
            return EditOutcome(plan, needs, "short", f"{regrouped} {shortfall}".strip())
        prediction = self.predictor.predict(plan)
        if regrouped:
            return EditOutcome(plan, needs, "adjusted", regrouped, prediction, fits=True)
        explanation = f"Fits. {name} has the least free memory, {format_bytes(least)}."
        return EditOutcome(plan, needs, "fits", explanation, prediction, fits=True)

    @cached_property
    def _stable_part(self) -> object:
        nodes = tuple(node.model_copy(update={"load": Load()}) for node in self.nodes)
        running = self.status.deployment_of(self.spec.source.ref)
        paced = [stats.leader for stats in running.tallies if stats.pace] if running else []
        stable = Status(nodes=nodes, links=self.status.links, history=self.status.history)
        return replace(self, status=stable), paced


def _has_token_stage(plan: Plan) -> bool:
    """Whether a stage has next to none of the layers."""
    sizes = [len(stage.layers) for stage in plan.stages]
    return min(sizes) * _UNEVEN_STAGES < max(sizes)

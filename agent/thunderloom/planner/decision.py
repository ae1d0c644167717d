"""Turns a deploy request into a valid plan, a workload and a coordinator."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.drafters import runs_only_as_drafter
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Node
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner.cpu_fallback import require_cpu_consent
from thunderloom.planner.search import best_plans, spread_plan
from thunderloom.planner.validation import find_problems


@dataclass(frozen=True)
class Decision:
    plan: Plan
    workload: Workload
    coordinator: str


def decide(request: DeployRequest, spec: ModelSpec, status: Status) -> Decision:
    """Raises with every problem found, before anything is stopped, downloaded or loaded."""
    if spec.drafter:
        raise ThunderloomError(runs_only_as_drafter(spec.name))
    try:
        return _decide(request, spec, status)
    except ThunderloomError as error:
        if not (spec.draft and request.tuning.speculation == "auto" and error.code == "memory"):
            raise
    # Nobody asked for the drafter, so a model that fits only without it runs without it.
    tuning = request.tuning.model_copy(update={"speculation": "lookup"})
    return _decide(request.model_copy(update={"tuning": tuning}), spec.drafted_by(None), status)


def as_it_would_run(
    spec: ModelSpec, plan: Plan | None, workload: Workload, status: Status
) -> ModelSpec:
    """Without its own drafter, if `decide` would leave that out. It needs no plan search."""
    if not spec.draft or workload.tuning.speculation != "auto":
        return spec
    replacing = _replaced(spec, status)
    with suppress(ThunderloomError):
        plan = plan or spread_plan(spec, status, workload, replacing=replacing)
        problems = find_problems(spec, plan, status.nodes, workload, replacing)
        if all(problem.code != "memory" for problem in problems):
            return spec
    return spec.drafted_by(None)


def _decide(request: DeployRequest, spec: ModelSpec, status: Status) -> Decision:
    plan, workload = choose_plan(request, spec, status)
    if problems := find_problems(spec, plan, status.nodes, workload, _replaced(spec, status)):
        raise ThunderloomError(*problems)
    nodes = [node for node in status.nodes if node.name in plan.nodes]
    if request.device == "auto" and not request.allow_slow_device:
        unpinned = (node for node in nodes if node.settings.device == "auto")
        require_cpu_consent(spec, {n.name: n.hardware.device for n in unpinned if n.hardware})
    return Decision(plan, workload, choose_coordinator(plan.nodes, plan, status))


def choose_coordinator(candidates: Collection[str], plan: Plan, status: Status) -> str:
    nodes = (node for node in status.nodes if node.name in candidates)
    return max(nodes, key=lambda node: _coordinator_preference(node, plan)).name


def successors(plan: Plan, status: Status) -> list[str]:
    """The ids of the online Macs, in the order in which they would replace a lost coordinator."""

    def preference(node: Node) -> tuple[object, ...]:
        can_hold_layers = node.role != "never" and not node.settings.paused
        return can_hold_layers, node.name in plan.nodes, *_coordinator_preference(node, plan)

    online = (node for node in status.nodes if node.online)
    return [node.id for node in sorted(online, key=preference, reverse=True)]


def choose_plan(request: DeployRequest, spec: ModelSpec, status: Status) -> tuple[Plan, Workload]:
    """Fill in the plan and context that the request leaves open. The plan is not validated."""
    context_tokens = request.context_tokens or Workload.default_for(spec).context_tokens
    workload = Workload(
        context_tokens=context_tokens, concurrency=request.concurrency, tuning=request.tuning
    )
    if request.plan:
        return request.plan, workload
    goal, pins, replacing = request.goal, request.pins, _replaced(spec, status)
    if request.spread or (goal is None and status.is_local):  # local nodes exist to show a split
        return spread_plan(spec, status, workload, pins=pins, replacing=replacing), workload
    best, *_ = best_plans(spec, status, workload, goal or "reply", None, pins, replacing)
    if goal == "context" and best.fits and not request.context_tokens:
        workload = workload.model_copy(update={"context_tokens": best.longest_context})
    return best.plan, workload


def _replaced(spec: ModelSpec, status: Status) -> str | None:
    running = status.deployment_of(spec.source.ref)
    return running.id if running else None


def _coordinator_preference(node: Node, plan: Plan) -> tuple[bool, int, bool]:
    """Prefer the largest desktop, so that closing a laptop does not lose the coordinator.

    Ties go to a leader, whose tokens then reach the coordinator without crossing a link.
    """
    leads = any(node.name == replica.leader for replica in plan.replicas)
    return not (node.hardware and node.hardware.laptop), node.usable_bytes or 0, leads

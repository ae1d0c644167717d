"""Explains why the model, the cluster or the pins rule out every plan of a strategy."""

from thunderloom.domain.problem import Problem
from thunderloom.domain.strategy import Strategy
from thunderloom.planner.search.query import PlacementQuery
from thunderloom.planner.search.stage_groups import StageGroup
from thunderloom.planner.validation import tensor_parallel_problems


def why_no_plan(query: PlacementQuery, strategy: Strategy | None) -> Problem:
    spec, nodes = query.spec, query.nodes
    if strategy and len(nodes) < strategy.fewest_nodes:
        cause = f"{strategy.title()} needs at least {strategy.fewest_nodes} Macs with free memory."
        return _problem(cause, "Pair another Mac.")
    if strategy in (Strategy.TENSOR, Strategy.HYBRID):
        group = StageGroup.equal(nodes if strategy is Strategy.TENSOR else nodes[:2])
        if problem := next(tensor_parallel_problems(spec, group.stage(0, 0)), None):
            return problem
    if query.pins:
        cause = "No automatic plan keeps every pinned layer on its Mac."
        return _problem(cause, "Remove a pin, or give the plan yourself.")
    if strategy is Strategy.COPIES:
        cause = f"These Macs have no room for two copies of {spec.name}."
        return _problem(cause, "Shorten the context, or choose a smaller model.")
    return _problem(f"{spec.name} cannot be split that way on these Macs.", "Use Pipeline.")


def _problem(cause: str, fix: str) -> Problem:
    return Problem(code="plan", cause=cause, fix=fix)

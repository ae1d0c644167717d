"""The search's entry points: the ranked best plans, a plan over all nodes, and assessing a plan."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import Goal
from thunderloom.domain.status import Status
from thunderloom.domain.strategy import Strategy
from thunderloom.planner.history import conditions_of, is_conclusive
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import reasons
from thunderloom.planner.search.assessed_plan import AssessedPlan
from thunderloom.planner.search.context_length import longest_context
from thunderloom.planner.search.placement_search import PlacementSearch
from thunderloom.planner.search.query import PlacementQuery
from thunderloom.planner.validation import find_problems

PROMPT_TOKENS = 1024
MIN_GAIN = 0.1  # a smaller gain is within the prediction's error

_NO_PINS: Mapping[int, str] = MappingProxyType({})


def best_plans(
    spec: ModelSpec,
    status: Status,
    workload: Workload,
    goal: Goal = "reply",
    strategy: Strategy | None = None,
    pins: Mapping[int, str] = _NO_PINS,
    replacing: str | None = None,
    prompt_tokens: int = PROMPT_TOKENS,
) -> tuple[AssessedPlan, ...]:
    """The best plan of each strategy, best first. If nothing fits, the closest to fitting.

    `pins` maps layers to nodes, and `replacing` is a deployment that will be stopped first. Raises,
    with the reason, when the model, the cluster or the pins rule out every plan.
    """
    query = PlacementQuery(spec, status, workload, goal, pins, replacing)
    predictor = Predictor(spec, status, workload, prompt_tokens)
    plans, by_speed = PlacementSearch(query, predictor).plans(strategy)
    options = [assess(spec, status, workload, plan, predictor, replacing) for plan in plans]
    measured = [
        assess(spec, status, workload, plan, predictor, replacing)
        for plan in predictor.measurements
        if plan not in plans and _is_allowed(query, strategy, plan, plans)
    ]
    options += [option for option in measured if option.fits and option.prediction]
    conditions = conditions_of(status)
    timed = {plan for plan, m in predictor.measurements.items() if is_conclusive(m, conditions)}
    by_speed = by_speed or any(each.plan in timed for each in options)
    by_speed = by_speed or (options[0].plan in predictor.measurements and options[0].fits)
    if by_speed:
        options.sort(key=lambda option: _rank(option, goal, option.plan in timed), reverse=True)
    if by_speed and goal == "reply":
        options = _measured_first(options)
    kinds: dict[tuple[Strategy, bool], AssessedPlan] = {}
    for option in options:
        kinds.setdefault((Strategy.of(option.plan), len(option.plan.nodes) == 1), option)
    best, *others = kinds.values()

    def explained(option: AssessedPlan) -> AssessedPlan:
        if not by_speed:
            why = reasons.why_by_memory(option, predictor.knows_speed, query.nodes)
        elif option is best:
            why = reasons.why_first(query, strategy, best, others)
        else:
            why = reasons.how_it_compares(option, best)
        roles = reasons.about_roles(query, option) if option is best else ""
        return replace(option, reason=f"{why} {roles}".strip())

    offered = [best]
    for option in others:
        if (
            strategy
            or not by_speed
            or option.is_measured
            or all(reasons.is_worth_listing(option, kept) for kept in offered)
        ):
            offered.append(option)
    return tuple(map(explained, offered))


def spread_plan(
    spec: ModelSpec,
    status: Status,
    workload: Workload,
    strategy: Strategy = Strategy.PIPELINE,
    pins: Mapping[int, str] = _NO_PINS,
    replacing: str | None = None,
) -> Plan:
    """A plan that fills every node's free memory equally, whatever its speed. It may not fit."""
    query = PlacementQuery(spec, status, workload, "reply", pins, replacing)
    return PlacementSearch(query, Predictor(spec, status, workload)).spread(strategy)


def assess(
    spec: ModelSpec,
    status: Status,
    workload: Workload,
    plan: Plan,
    predictor: Predictor,
    replacing: str | None = None,
) -> AssessedPlan:
    """Validate a plan, and predict its speed and longest context. `reason` is left empty."""
    problems = find_problems(spec, plan, status.nodes, workload, replacing)
    if (bare := AssessedPlan(plan, None, problems, None, "")).structural_problems:
        return bare
    free_bytes = {node.name: node.free_bytes(replacing) for node in status.nodes}
    longest = longest_context(spec, plan, workload, free_bytes)
    return AssessedPlan(plan, predictor.predict(plan), problems, longest, "")


def _is_allowed(
    query: PlacementQuery, strategy: Strategy | None, plan: Plan, found: Sequence[Plan]
) -> bool:
    """Whether the search could have chosen this plan, given the pins and the Macs' roles."""
    needed = {node for each in found for node in each.nodes}
    usable = {node for node in query.nodes if node not in query.if_needed or node in needed}
    is_kind = strategy in (None, Strategy.of(plan))
    return is_kind and usable.issuperset(plan.nodes) and query.keeps_pins(plan)


def _rank(
    option: AssessedPlan, goal: Goal, is_timed: bool
) -> tuple[bool, bool, tuple[bool, int, float, int]]:
    """`tune` looked for the fastest reply among all plans, so no estimate overrules it."""
    return option.fits, is_timed and goal == "reply", option.score(goal)


def _measured_first(ranked: list[AssessedPlan]) -> list[AssessedPlan]:
    """Put the best measured plan before an estimate that beats it by less than its error."""
    best = next((option for option in ranked if option.is_measured and option.fits), None)
    if best is None:
        return ranked
    is_close = ranked[0].tokens_per_second("reply") < (1 + MIN_GAIN) * best.tokens_per_second(
        "reply"
    )
    return [best, *(option for option in ranked if option is not best)] if is_close else ranked

"""Chooses the plans that `tune` times: the best single Mac, and the best few that use more."""

from collections.abc import Collection, Iterator
from contextlib import suppress

from thunderloom.domain.deployment import Workload
from thunderloom.domain.history import History
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.speed import Goal
from thunderloom.domain.status import Status
from thunderloom.planner.history import conditions_of, is_conclusive
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import AssessedPlan, Strategy, assess, best_plans

_MAX_SINGLES = 3
_RIVAL = 0.4  # a Mac that is predicted to be this fast, against the best, may really be faster
_HOPELESS = 0.25


def candidates(spec: ModelSpec, status: Status, workload: Workload) -> list[Plan]:
    """Single Macs first. Raises if no plan fits."""
    status = status.model_copy(update={"history": History()})
    running = status.deployment_of(spec.source.ref)
    replacing = running.id if running else None
    best = best_plans(spec, status, workload, replacing=replacing)[0]
    if not best.fits:
        raise ThunderloomError(*best.problems)
    singles = _singles(spec, status, workload, replacing)
    splits = list(_splits(spec, status, workload, replacing, has_single=bool(singles)))
    least = _HOPELESS * best.tokens_per_second("reply")
    splits.sort(key=lambda option: -option.tokens_per_second("reply"))
    likely = [o for o in splits[1:] if not 0 < o.tokens_per_second("reply") < least]
    options = [*singles, *splits[:1], *likely, *([best] if best.prediction else [])]
    return list(dict.fromkeys(option.plan for option in options)) or [best.plan]


def further_candidate(
    spec: ModelSpec, status: Status, workload: Workload, tried: Collection[Plan]
) -> Plan | None:
    """An untried plan that the timings so far suggest is clearly faster than all of them."""
    now = conditions_of(status)
    timed = [m for m in status.history.measurements if m.plan in tried and is_conclusive(m, now)]
    open_history = History(
        measurements=tuple(item.model_copy(update={"is_timed": False}) for item in timed)
    )
    status = status.model_copy(update={"history": open_history})
    running = status.deployment_of(spec.source.ref)
    best = best_plans(spec, status, workload, replacing=running.id if running else None)[0]
    return best.plan if best.fits and best.prediction and best.plan not in tried else None


def _singles(
    spec: ModelSpec, status: Status, workload: Workload, replacing: str | None
) -> list[AssessedPlan]:
    predictor, last = Predictor(spec, status, workload), spec.layer_count - 1
    nodes = sorted(status.nodes, key=lambda node: -node.free_bytes(replacing))
    fitting = [
        (node.role, option)
        for node in nodes
        for plan in [Plan.of(Stage.on(node.name, 0, last))]
        if (option := assess(spec, status, workload, plan, predictor, replacing)).fits
    ]
    options = [option for role, option in fitting if role == "dedicated"] or [o for _, o in fitting]
    options.sort(key=lambda option: -option.tokens_per_second("reply"))
    least = _RIVAL * options[0].tokens_per_second("reply") if options else 0
    rivals = [o for o in options if o.prediction is None or o.tokens_per_second("reply") >= least]
    return rivals[:_MAX_SINGLES]


def _splits(
    spec: ModelSpec, status: Status, workload: Workload, replacing: str | None, has_single: bool
) -> Iterator[AssessedPlan]:
    """Where one Mac holds the model, the quickest pipeline only gives a second Mac one layer.

    So the pipeline with balanced stages is timed instead, which shows what more Macs are good for.
    """
    for strategy in (Strategy.PIPELINE, Strategy.TENSOR, Strategy.HYBRID):
        with suppress(ThunderloomError):  # the model or the cluster rules this kind out
            goal: Goal = "throughput" if has_single and strategy is not Strategy.TENSOR else "reply"
            options = best_plans(spec, status, workload, goal, strategy, replacing=replacing)
            yield from [option for option in options if option.fits and option.plan.nodes[1:]][:1]

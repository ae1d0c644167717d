"""Sets a model's measured plans beside their predictions, and against the best single Mac."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from thunderloom.domain.engine_summary import describe_tuning
from thunderloom.domain.history import History, PlanMeasurement
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import Prediction
from thunderloom.domain.status import Status
from thunderloom.domain.strategy import Strategy
from thunderloom.planner.history import conditions_of, still_holds
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search.context_length import longest_context

_NOISE = 0.05  # two measurements of one plan differ by about this much


@dataclass(frozen=True, eq=False)
class ComparedPlan:
    """Each prediction is for the lengths that were measured, and knows of no measurement."""

    measured: PlanMeasurement
    is_current: bool  # false if its Macs or links have changed since
    speed_up: float | None  # its decode rate, over that of the best single Mac
    predicted_decode: float | None
    predicted_prefill: Prediction | None
    predicted_throughput: float | None
    longest_context: int | None


def compare_plans(spec: ModelSpec, status: Status) -> list[ComparedPlan]:
    """Every plan that has run the model, the fastest first and the outdated last."""
    measurements, now = (
        status.history.of_model(spec.source.ref, spec.fingerprint),
        conditions_of(status),
    )
    current = [item for item in measurements if still_holds(item, now)]
    alone = (item.decode_tokens_per_second for item in current if len(item.plan.nodes) == 1)
    baseline = max(alone, default=None)
    unmeasured = status.model_copy(update={"history": History(), "deployments": ()})
    running = status.deployment_of(spec.source.ref)
    free_bytes = {
        node.name: node.free_bytes(running.id if running else None) for node in status.nodes
    }

    def compared(item: PlanMeasurement) -> ComparedPlan:
        def predict(prompt_tokens: int, streams: int = 1) -> Prediction | None:
            limit = {"batch_limit": ceil(streams / len(item.plan.replicas))}
            tuning = item.workload.tuning.model_copy(update=limit)
            workload = item.workload.model_copy(update={"tuning": tuning})
            return Predictor(spec, unmeasured, workload, prompt_tokens).predict(item.plan)

        decode = predict(item.context_tokens)
        many = item.throughput and predict(item.context_tokens, item.throughput.streams)
        is_current = item in current
        return ComparedPlan(
            item,
            is_current,
            item.decode_tokens_per_second / baseline if baseline and is_current else None,
            decode.decode_tokens_per_second if decode else None,
            predict(item.prefill.tokens) if item.prefill else None,
            many.throughput_tokens_per_second if many else None,
            longest_context(spec, item.plan, item.workload, free_bytes),
        )

    rows = map(compared, measurements)
    return sorted(
        rows, key=lambda row: (not row.is_current, -row.measured.decode_tokens_per_second)
    )


def plan_title(plan: Plan) -> str:
    if len(plan.nodes) == 1:
        return f"{plan.nodes[0]} alone"
    copies = len(plan.replicas)
    kind = f"{copies} copies" if copies > 1 else Strategy.of(plan).title()
    return f"{kind} on {len(plan.nodes)} Macs"


def measured_title(measurement: PlanMeasurement) -> str:
    return ", ".join([plan_title(measurement.plan), *describe_tuning(measurement.workload.tuning)])


def verdict(rows: Sequence[ComparedPlan]) -> str:
    """Whether more Macs than one are worth it, as far as the measurements say."""
    current = [row.measured for row in rows if row.is_current]
    alone = next((item for item in current if len(item.plan.nodes) == 1), None)
    splits = [item for item in current if len(item.plan.nodes) > 1]
    if not current:
        return "No plan has been measured on these Macs as they are now."
    if alone is None:
        return f"{plan_title(splits[0].plan)} is the fastest so far. No single Mac has run it."
    single = plan_title(alone.plan)
    if not splits:
        return f"{single} is the fastest so far. No plan with more Macs has run it."
    ratio = splits[0].decode_tokens_per_second / alone.decode_tokens_per_second
    split = plan_title(splits[0].plan)
    if ratio > 1 + _NOISE:
        return f"More Macs are worth it: {split} decodes {ratio:.2f}× as fast as {single}."
    start = "One Mac is fastest" if ratio < 1 - _NOISE else "One Mac is as fast as more"
    return f"{start}: {split} decodes {ratio:.2f}× as fast as {single}.{_other_gain(alone, splits)}"


def _other_gain(alone: PlanMeasurement, splits: Sequence[PlanMeasurement]) -> str:
    """Only timed plans have had the same requests."""
    gains = []
    for item in splits if alone.is_timed else ():
        if item.is_timed and item.prefill and alone.prefill:
            ratio = item.prefill.tokens_per_second / alone.prefill.tokens_per_second
            gains.append((ratio, f"{plan_title(item.plan)} prefills {ratio:.1f}× as fast"))
        if item.throughput and alone.throughput:
            ratio = item.throughput.tokens_per_second / alone.throughput.tokens_per_second
            gains.append((ratio, f"{plan_title(item.plan)} has {ratio:.1f}× the throughput"))
    ratio, gain = max(gains, default=(0, ""))
    return f" {gain}." if ratio > 1 + 4 * _NOISE else ""

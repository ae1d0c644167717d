"""Finds a model's fastest plan by timing the best few, and leaves the winner running."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass

from thunderloom.bench.plan_timing import MIN_CONTEXT_TOKENS, time_plan
from thunderloom.bench.report import BenchmarkProgress
from thunderloom.domain.deployment import Deployment, DeployRequest, Workload
from thunderloom.domain.history import PlanMeasurement
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.profile import ProfileRequest
from thunderloom.planner.comparison import ComparedPlan, compare_plans, plan_title
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search.query import EXACT_NODES
from thunderloom.planner.tuning_candidates import candidates, further_candidate
from thunderloom.protocol.client import Client

_FURTHER_PLANS = 2
_PREPARATION = 0.1  # of the progress bar
_FATAL = ("busy", "stopped", "no_agent", "slow_device", "model", "token")  # for every plan alike


@dataclass(frozen=True)
class TuneReport:
    winner: Plan
    rows: list[ComparedPlan]  # of the plans that were timed
    failures: dict[Plan, Problem]


async def tune(
    client: Client, request: DeployRequest
) -> AsyncGenerator[BenchmarkProgress | TuneReport, None]:
    """Yield progress, and the report last. The request's plan is ignored.

    If this fails or is cancelled, the model goes back to how it ran before, or is stopped.
    """
    yield BenchmarkProgress("Reading the model", 0)
    spec, draft = await client.describe(request.model), request.tuning.draft_model
    spec = spec.drafted_for(request.tuning, await client.describe(draft) if draft else None)
    workload = _workload(spec, request)
    request = request.model_copy(update={"model": spec.source.ref, **dict(workload)})
    before = (await client.status()).deployment_of(request.model)
    if before and before.is_answering:
        raise ThunderloomError.of(
            "busy", f"{spec.name} is answering.", "Try again when it is idle."
        )
    async with aclosing(_prepare(client, spec, workload)) as steps:
        async for progress in steps:
            yield progress
    plans = await asyncio.to_thread(candidates, spec, await client.status(), workload)
    is_done = False
    try:
        async with aclosing(_time_all(client, spec, workload, request, plans)) as events:
            async for event in events:
                is_done = isinstance(event, TuneReport)
                yield event
    finally:
        if not is_done:
            await _restore(client, request.model, before)


def _workload(spec: ModelSpec, request: DeployRequest) -> Workload:
    tokens = request.context_tokens or Workload.default_for(spec).context_tokens
    if tokens < MIN_CONTEXT_TOKENS:
        cause = f"Timing a plan needs a context of {MIN_CONTEXT_TOKENS} tokens, not {tokens}."
        raise ThunderloomError.of("too_long", cause, "Choose a longer context.")
    return Workload(context_tokens=tokens, concurrency=request.concurrency, tuning=request.tuning)


async def _prepare(
    client: Client, spec: ModelSpec, workload: Workload
) -> AsyncGenerator[BenchmarkProgress, None]:
    """Measure what the search needs. What cannot be measured only makes its choices rougher."""
    status = await client.status()
    online = [node.name for node in status.nodes if node.online and node.role != "never"]
    if 1 < len(online) <= EXACT_NODES:  # every pair of a large cluster would take minutes
        yield BenchmarkProgress("Measuring the links", 0)
        with suppress(ThunderloomError):
            await client.measure_links()
    predictor = Predictor(spec, status, workload)
    if online[1:] and (unknown := [name for name in online if not predictor.knows_speed(name)]):
        fractions = dict.fromkeys(unknown, 0.0)
        request = ProfileRequest(model=spec.source.ref, nodes=tuple(unknown))
        with suppress(ThunderloomError):
            async with aclosing(client.profile(request)) as updates:
                async for update in updates:
                    fractions[update.node] = 1.0 if update.is_last else update.fraction or 0.0
                    done = sum(fractions.values()) / len(fractions)
                    yield BenchmarkProgress("Measuring the Macs", _PREPARATION * done)


async def _time_all(
    client: Client, spec: ModelSpec, workload: Workload, request: DeployRequest, plans: list[Plan]
) -> AsyncGenerator[BenchmarkProgress | TuneReport, None]:
    rates: dict[Plan, float] = {}
    failures: dict[Plan, Problem] = {}
    most = len(plans) + _FURTHER_PLANS
    for number, plan in enumerate(plans):  # which may grow
        title = f"Plan {number + 1} of {len(plans)}, {plan_title(plan)}"
        try:
            yield _progress(f"{title}: loading", number, len(plans))
            trial = request.model_copy(update={"plan": plan, "remember": False})
            deployment = await client.wait_ready((await client.deploy(trial)).id)
            timing = time_plan(client, deployment, spec.fingerprint, max(rates.values(), default=0))
            async with aclosing(timing) as events:
                async for event in events:
                    if isinstance(event, PlanMeasurement):
                        await client.record_measurement(event)
                        rates[plan] = event.decode_tokens_per_second
                    else:
                        done = number + 0.3 + 0.7 * event.fraction
                        yield _progress(f"{title}: {event.description}", done, len(plans))
        except ThunderloomError as error:
            if error.code in _FATAL:
                raise
            failures[plan] = error.problems[0]
        if rates and number + 1 == len(plans) < most:
            status = await client.status()
            further = await asyncio.to_thread(further_candidate, spec, status, workload, plans)
            plans += [further] if further else []
    if not rates:
        raise ThunderloomError(*failures.values())
    winner = max(rates, key=rates.__getitem__)
    yield _progress(f"Loading the fastest, {plan_title(winner)}", len(plans), len(plans))
    await client.wait_ready((await client.deploy(request.model_copy(update={"plan": winner}))).id)
    rows = await asyncio.to_thread(compare_plans, spec, await client.status())
    own = (row for row in rows if row.measured.workload.tuning == workload.tuning)
    yield TuneReport(winner, [row for row in own if row.measured.plan in rates], failures)


def _progress(description: str, plans_done: float, plans: int) -> BenchmarkProgress:
    return BenchmarkProgress(
        description, _PREPARATION + (1 - _PREPARATION) * plans_done / (plans + 0.3)
    )


async def _restore(client: Client, model: str, before: Deployment | None) -> None:
    with suppress(ThunderloomError):  # the first error is the one to report
        now = (await client.status()).deployment_of(model)
        if now and before and before.is_live:
            await client.deploy(before.request(before.plan).model_copy(update={"remember": False}))
        elif now:
            await client.stop(now.id)

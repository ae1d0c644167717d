"""`thunderloom plan`: searches for plans or assesses a given one, on real or simulated Macs."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace

from thunderloom.cli.output import note, out, printable
from thunderloom.cli.performance.plan_report import PlanReport
from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.speed import Goal
from thunderloom.domain.status import Status
from thunderloom.domain.tuning import Tuning
from thunderloom.models.planner_inputs.cluster_files import read_cluster
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.models.planner_inputs.simulated_cluster import simulate_cluster
from thunderloom.planner.decision import as_it_would_run
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import PROMPT_TOKENS, AssessedPlan, Strategy, assess, best_plans
from thunderloom.protocol.home import Home


@dataclass(frozen=True)
class PlanOptions:
    model: str
    bits: str | None
    cluster: str | None
    plan: Plan | None
    goal: Goal
    strategy: Strategy | None
    pins: Mapping[int, str]
    context_tokens: int | None
    prompt_tokens: int | None
    concurrency: int
    tuning: Tuning


def show_plans(options: PlanOptions, as_json: bool) -> None:
    if options.plan and (options.pins or options.strategy):
        cause = "--pin and --strategy guide the search, and --plan leaves nothing to search for."
        raise ThunderloomError.of("input", cause, "Leave out one or the other.")
    spec = describe_for_planning(options.model, options.bits)
    draft = options.tuning.draft_model
    spec = spec.drafted_for(options.tuning, describe_for_planning(draft) if draft else None)
    workload, prompt_tokens = _workload_and_prompt(spec, options)
    status = cluster_status(options.cluster)
    spec = as_it_would_run(spec, options.plan, workload, status)
    running = status.deployment_of(spec.source.ref)
    replacing = running.id if running else None
    if options.plan:
        predictor = Predictor(spec, status, workload, prompt_tokens)
        results: tuple[AssessedPlan, ...] = (
            _given(assess(spec, status, workload, options.plan, predictor, replacing)),
        )
    else:
        constraints = options.goal, options.strategy, options.pins
        results = best_plans(spec, status, workload, *constraints, replacing, prompt_tokens)
    for warning in status.warnings:
        note(f"Warning: {warning}", style="yellow")
    report = PlanReport(spec, status, workload, options.goal, prompt_tokens, replacing, results)
    if as_json:
        print(json.dumps(report.as_json(), indent=2))
    else:
        out.print(printable(report.as_text()))


def cluster_status(cluster: str | None) -> Status:
    return _real_cluster() if cluster is None else simulate_cluster(read_cluster(cluster))


def _workload_and_prompt(spec: ModelSpec, options: PlanOptions) -> tuple[Workload, int]:
    """A given context is assumed to be full, since that is how published speeds are quoted."""
    usual = Workload.default_for(spec).context_tokens
    prompt_tokens = options.prompt_tokens or options.context_tokens or min(PROMPT_TOKENS, usual)
    context_tokens = options.context_tokens or max(usual, prompt_tokens)
    if prompt_tokens > context_tokens:
        cause = f"A prompt of {prompt_tokens:,} tokens overflows a context of {context_tokens:,}."
        raise ThunderloomError.of("input", cause, "Raise --context, or lower --prompt-tokens.")
    workload = Workload(
        context_tokens=context_tokens, concurrency=options.concurrency, tuning=options.tuning
    )
    return workload, prompt_tokens


def _given(option: AssessedPlan) -> AssessedPlan:
    if option.structural_problems:
        raise ThunderloomError(*option.structural_problems)
    unknown = " Predicting its speed needs a profile of each Mac, and measured links between them."
    return replace(option, reason=f"This is the plan given.{'' if option.prediction else unknown}")


def _real_cluster() -> Status:
    # Imported here, since a simulated cluster needs neither HTTP nor probes.
    from thunderloom.node.standalone import single_node_status
    from thunderloom.protocol.client import Client

    async def ask_agent() -> Status | None:
        async with Client() as client:
            return await client.status() if await client.is_running() else None

    if status := asyncio.run(ask_agent()):
        return status
    note("No agent is running, so this is for this Mac alone. --cluster simulates others.")
    return single_node_status(Home.default())

"""Commands that predict and measure speed."""

import asyncio
from typing import Annotated

import typer

from thunderloom.bench import settings as bench_settings
from thunderloom.cli.commands.flag_parsing import deploy_request, parse_pins
from thunderloom.cli.commands.options import (
    AllowSlow,
    Concurrency,
    Context,
    Device,
    Json,
    LocalNodes,
    Model,
    PlanGoal,
    PlanText,
)
from thunderloom.cli.commands.tuning_flags import with_tuning_flags
from thunderloom.domain.plan import AUTO
from thunderloom.domain.profile import DEFAULT_CONTEXT_TOKENS, ProfileRequest
from thunderloom.domain.strategy import Strategy
from thunderloom.domain.tuning import Tuning
from thunderloom.models.planner_inputs.plan_files import read_plan

app = typer.Typer()


@app.command()
@with_tuning_flags
def plan(
    model: Annotated[
        str,
        typer.Argument(
            help="A folder, a catalogue name, a Hugging Face id or URL, or a built-in name such "
            "as llama-3.1-70b. Only its config is needed."
        ),
    ],
    cluster: Annotated[
        str | None,
        typer.Option(
            help="Plan for a simulated cluster: a cluster file, or a preset such as eight-studios."
        ),
    ] = None,
    plan: PlanText = AUTO,
    goal: PlanGoal = None,
    strategy: Annotated[
        Strategy | None,
        typer.Option(
            help="Search only this kind of plan. One Mac counts as a pipeline, and copies means "
            "several replicas."
        ),
    ] = None,
    pin: Annotated[
        list[str] | None, typer.Option(help="LAYER=NODE keeps that layer on that node. Repeatable.")
    ] = None,
    bits: Annotated[
        str | None,
        typer.Option(
            help="Size the weights as if stored in this many bits: 32, 16, 8, fp8, 6, 5, 4, 3 or 2."
        ),
    ] = None,
    context: Annotated[
        int | None,
        typer.Option(
            min=16,
            help="The longest conversation, in tokens.",
            show_default="8192, or the model's limit if lower",
        ),
    ] = None,
    prompt_tokens: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The prompt length that speeds are estimated for.",
            show_default="--context if given, or 1024",
        ),
    ] = None,
    concurrency: Concurrency = None,
    as_json: Json = False,
    *,
    tuning: Tuning,
) -> None:
    """Show whether a model fits and how fast it would be, best plan first.

    Needs no weights. A plan that does not fit is still shown, with exit code 0.
    """
    from thunderloom.cli.performance.plan import PlanOptions, show_plans

    options = PlanOptions(
        model=model,
        bits=bits,
        cluster=cluster,
        plan=read_plan(plan),
        goal=goal or "reply",
        strategy=strategy,
        pins=parse_pins(pin or ()),
        context_tokens=context,
        prompt_tokens=prompt_tokens,
        concurrency=1 if concurrency is None else concurrency,
        tuning=tuning,
    )
    show_plans(options, as_json)


@app.command()
def profile(
    model: Annotated[
        str,
        typer.Argument(
            help="A folder, a catalogue name, a Hugging Face id or URL, or a built-in name such "
            "as llama-3.1-70b. Only its config is needed."
        ),
    ],
    node: Annotated[
        list[str] | None,
        typer.Option(
            help="Profile only the named node. Repeatable. By default, every online node."
        ),
    ] = None,
    context: Annotated[
        int, typer.Option(help="Tokens in the KV cache during the measurement.")
    ] = DEFAULT_CONTEXT_TOKENS,
    bits: Annotated[
        str | None,
        typer.Option(
            help="Size the weights as if stored in this many bits: 32, 16, 8, fp8, 6, 5, 4, 3 or 2."
        ),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Measure again, even if a profile is cached.")
    ] = False,
    as_json: Json = False,
    local_nodes: LocalNodes = 0,
) -> None:
    """Time each component of a model on each node. Needs no weights.

    Later speed predictions for a node use its profile.
    """
    from thunderloom.cli.performance.profile import absolute_if_local, show_profiles

    request = ProfileRequest(
        model=absolute_if_local(model),
        nodes=tuple(node or ()),
        context_tokens=context,
        bits=bits,
        again=again,
    )
    asyncio.run(show_profiles(request, local_nodes, as_json))


@app.command()
@with_tuning_flags
def bench(
    model: Annotated[
        str | None,
        typer.Argument(help="The model to benchmark. By default, the only one deployed."),
    ] = None,
    plan: PlanText = AUTO,
    runs: Annotated[
        int,
        typer.Option(
            min=1,
            max=bench_settings.MAX_RUNS,
            help="How many times to repeat each measurement, after one warm-up.",
        ),
    ] = bench_settings.RUNS,
    prompt_tokens: Annotated[
        int | None,
        typer.Option(
            min=bench_settings.MIN_PROMPT_TOKENS,
            show_default=str(bench_settings.PROMPT_TOKENS),
            help="The prompt length for the prefill measurement.",
        ),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(
            min=2,
            show_default=str(bench_settings.REPLY_TOKENS),
            help="The length of each reply, in tokens.",
        ),
    ] = None,
    streams: Annotated[
        int,
        typer.Option(
            min=1,
            max=bench_settings.MAX_STREAMS,
            help="Concurrent replies for the throughput measurement. 1 skips it.",
        ),
    ] = bench_settings.STREAMS,
    compressions: Annotated[
        bool,
        typer.Option(
            help="Measure the bytes saved and the accuracy lost by each kind of link compression."
        ),
    ] = True,
    as_json: Json = False,
    local_nodes: LocalNodes = 0,
    context: Context = None,
    concurrency: Concurrency = None,
    device: Device = "auto",
    allow_slow: AllowSlow = False,
    goal: PlanGoal = None,
    *,
    tuning: Tuning,
) -> None:
    """Benchmark a deployment's prefill, decode, throughput and link compression.

    A model that is not deployed as the flags ask is deployed first.
    """
    from thunderloom.cli.performance.bench import model_to_benchmark, run_benchmark

    model = asyncio.run(model_to_benchmark(model))
    request = deploy_request(model, plan, context, concurrency, device, allow_slow, tuning, goal)
    settings = bench_settings.BenchmarkSettings(
        runs=runs,
        prompt_tokens=prompt_tokens,
        max_tokens=max_tokens,
        streams=streams,
        compressions=compressions,
    )
    asyncio.run(run_benchmark(request, local_nodes, settings, as_json))


@app.command()
@with_tuning_flags
def tune(
    model: Model,
    as_json: Json = False,
    local_nodes: LocalNodes = 0,
    context: Context = None,
    concurrency: Concurrency = None,
    allow_slow: AllowSlow = False,
    *,
    tuning: Tuning,
) -> None:
    """Time the best few plans, the best single Mac among them, and keep the fastest.

    Each is loaded in turn. Ctrl-C puts the model back as it was.
    """
    from thunderloom.cli.performance.tune import run_tune

    request = deploy_request(model, AUTO, context, concurrency, "auto", allow_slow, tuning, None)
    asyncio.run(run_tune(request, local_nodes, as_json))

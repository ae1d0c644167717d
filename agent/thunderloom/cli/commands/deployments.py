"""Commands that run, change and stop a model."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from thunderloom.cli.commands.flag_parsing import deploy_request, parse_logit_bias, read_schema
from thunderloom.cli.commands.options import (
    AllowSlow,
    Concurrency,
    Context,
    Device,
    Json,
    LocalNodes,
    Model,
    OnImprovement,
    PlanGoal,
    PlanText,
)
from thunderloom.cli.commands.tuning_flags import with_tuning_flags
from thunderloom.domain.plan import AUTO
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.domain.tuning import Tuning

app = typer.Typer()


@app.command()
@with_tuning_flags
def run(
    model: Model,
    plan: PlanText = AUTO,
    prompt: Annotated[
        str | None,
        typer.Option(help="Answer this message and exit. Without it, chat a line at a time."),
    ] = None,
    system: Annotated[str | None, typer.Option(help="The system prompt.")] = None,
    image: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A picture to go with the first message. Repeatable."),
    ] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Send the prompt as it is, without the chat template.")
    ] = False,
    as_json: Json = False,
    local_nodes: LocalNodes = 0,
    context: Context = None,
    concurrency: Concurrency = None,
    device: Device = "auto",
    allow_slow: AllowSlow = False,
    goal: PlanGoal = None,
    improvements: OnImprovement = None,
    json_schema: Annotated[
        Path | None,
        typer.Option(help="Constrain the answer to the JSON schema in this file, of up to 1 MB."),
    ] = None,
    thinking: Annotated[
        bool | None,
        typer.Option(
            help="Whether a reasoning model thinks first. Reasoning goes to standard error."
        ),
    ] = None,
    max_tokens: Annotated[
        int | None,
        typer.Option(help="The most tokens in a reply. By default, what the context has left."),
    ] = None,
    min_tokens: Annotated[
        int,
        typer.Option(help="The fewest tokens before the model or a stop sequence may end a reply."),
    ] = 0,
    temperature: Annotated[
        float | None, typer.Option(help="Divides the logits, 0 to 100. 0 is greedy.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(help="Sample from this many of the likeliest tokens. 0 is off.")
    ] = None,
    top_p: Annotated[
        float | None,
        typer.Option(help="Sample from the fewest likeliest tokens that reach this probability."),
    ] = None,
    min_p: Annotated[
        float | None,
        typer.Option(help="Keep tokens at least this fraction as likely as the likeliest."),
    ] = None,
    typical_p: Annotated[
        float | None, typer.Option(help="Locally typical sampling: the probability mass to keep.")
    ] = None,
    epsilon_cutoff: Annotated[
        float | None, typer.Option(help="Keep tokens at least this likely.")
    ] = None,
    eta_cutoff: Annotated[
        float | None,
        typer.Option(help="Like --epsilon-cutoff, with a floor that falls as the entropy rises."),
    ] = None,
    repetition_penalty: Annotated[
        float | None,
        typer.Option(
            help="Above 1, penalises tokens that are in the prompt or the reply. 0.01 to 10."
        ),
    ] = None,
    frequency_penalty: Annotated[
        float | None,
        typer.Option(
            help="Subtracted from a token's logit for each time that the reply has used it. -2 "
            "to 2."
        ),
    ] = None,
    presence_penalty: Annotated[
        float | None,
        typer.Option(help="Subtracted from a token's logit if the reply has used it. -2 to 2."),
    ] = None,
    logit_bias: Annotated[
        list[str] | None,
        typer.Option(help="ID=AMOUNT adds AMOUNT, -100 to 100, to that token's logit. Repeatable."),
    ] = None,
    logprobs: Annotated[
        int | None,
        typer.Option(
            help="Print each token's log-probability, with this many alternatives, 0 to 20."
        ),
    ] = None,
    num_sequences: Annotated[
        int,
        typer.Option(
            "--num-sequences",
            "--num-return-sequences",
            "-n",
            help="How many replies to generate, up to 16.",
        ),
    ] = 1,
    num_beams: Annotated[
        int, typer.Option(help="Use beam search with this many beams, up to 16. 1 is off.")
    ] = 1,
    length_penalty: Annotated[
        float, typer.Option(help="Beam search divides a reply's score by its length to this power.")
    ] = 1.0,
    early_stopping: Annotated[
        bool,
        typer.Option(
            "--early-stopping", help="End beam search as soon as --num-beams replies are complete."
        ),
    ] = False,
    seed: Annotated[
        int | None, typer.Option(help="The random seed, for repeatable sampling.")
    ] = None,
    stop: Annotated[
        list[str] | None, typer.Option(help="End the answer before this text. Repeatable.")
    ] = None,
    *,
    tuning: Tuning,
) -> None:
    """Deploy a model and answer a prompt, or chat in the terminal.

    With a running agent the model stays loaded, and is reused unless a flag contradicts it.

    The temperature, filters and repetition penalty default to the model's own settings.
    """
    from thunderloom.cli.deployments.chat import ChatOptions, chat

    request = deploy_request(
        model, plan, context, concurrency, device, allow_slow, tuning, goal, improvements
    )
    sampling = Sampling(
        max_tokens=max_tokens,
        min_tokens=min_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        typical_p=typical_p,
        epsilon_cutoff=epsilon_cutoff,
        eta_cutoff=eta_cutoff,
        repetition_penalty=repetition_penalty,
        frequency_penalty=frequency_penalty,
        presence_penalty=presence_penalty,
        logit_bias=parse_logit_bias(logit_bias or ()),
        logprobs=logprobs,
        num_sequences=num_sequences,
        num_beams=num_beams,
        length_penalty=length_penalty,
        early_stopping=early_stopping,
        seed=seed,
        stop=tuple(stop or ()),
    )
    schema = read_schema(json_schema) if json_schema else None
    settings = Request(prompt="", sampling=sampling, json_schema=schema, thinking=thinking)
    asyncio.run(
        chat(
            request,
            local_nodes,
            ChatOptions(prompt, system, raw, as_json, settings, tuple(image or ())),
        )
    )


@app.command()
@with_tuning_flags
def serve(
    model: Annotated[
        str | None,
        typer.Argument(
            help="The model to deploy, which also answers requests that name none. "
            "Optional with --on-demand."
        ),
    ] = None,
    plan: PlanText = AUTO,
    port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="The API's port: 52731 at first, and then the last one given. 0 takes any free "
            "port, this once.",
        ),
    ] = None,
    api_key: Annotated[
        str | None,
        typer.Option(
            help="Require this key, of 8 to 256 characters. It is remembered, and '' removes it."
        ),
    ] = None,
    on_network: Annotated[
        bool,
        typer.Option(
            "--on-network", help="Accept connections from other machines. Needs an API key."
        ),
    ] = False,
    on_demand: Annotated[
        bool, typer.Option("--on-demand", help="Load any stored model that a request names.")
    ] = False,
    idle_unload: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            help="With --on-demand: unload a model that has been idle this long, such as 90s, 1h "
            "or never. 15m, unless the API screen says otherwise.",
        ),
    ] = None,
    local_nodes: LocalNodes = 0,
    context: Context = None,
    concurrency: Concurrency = None,
    device: Device = "auto",
    allow_slow: AllowSlow = False,
    goal: PlanGoal = None,
    improvements: OnImprovement = None,
    *,
    tuning: Tuning,
) -> None:
    """Deploy a model and serve it through the OpenAI, Anthropic and Ollama APIs until Ctrl-C."""
    from thunderloom.cli.deployments.serve import ServeOptions, serve_model

    if idle_unload is not None and not on_demand:
        cause = "--idle-unload is for models that are loaded on demand."
        raise ThunderloomError.of("input", cause, "Add --on-demand.")
    if model is None and not on_demand:
        raise ThunderloomError.of("input", "No model is named.", "Name one, or add --on-demand.")
    flags = plan, context, concurrency, device, allow_slow, tuning, goal, improvements
    if model is None and flags != (AUTO, None, None, "auto", False, Tuning(), None, None):
        cause = "Flags for a deployment need a model."
        fix = "Name it. A model that is loaded on demand runs as it was last deployed."
        raise ThunderloomError.of("input", cause, fix)
    request = None if model is None else deploy_request(model, *flags)
    options = ServeOptions(port, api_key, on_network, on_demand, idle_unload)
    asyncio.run(serve_model(request, local_nodes, options))


@app.command()
def apply(
    model: Annotated[
        str | None, typer.Argument(help="The deployed model. Needed only if several are deployed.")
    ] = None,
    plan: Annotated[
        str | None,
        typer.Option(help="The new plan, such as node1:0-9,node2:10-29, a plan file, or auto."),
    ] = None,
    improvements: OnImprovement = None,
    allow_slow: AllowSlow = False,
) -> None:
    """Change a deployment's plan without dropping replies.

    With no flag, take the plan that `thunderloom status` offers, or load a new revision.

    If the new plan fails, the old one is restored. Ctrl-C ends the waiting, not the change.
    """
    from thunderloom.cli.deployments import changes

    asyncio.run(changes.apply(model, plan, improvements, allow_slow))


@app.command()
def stop(
    model: Annotated[
        str | None, typer.Argument(help="The model to stop. By default, every model.")
    ] = None,
) -> None:
    """Stop a deployment, and wait until its workers have exited."""
    from thunderloom.cli import cluster

    asyncio.run(cluster.stop(model))

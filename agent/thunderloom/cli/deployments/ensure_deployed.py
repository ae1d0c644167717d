"""Deploys a model for a command, reusing a running deployment where the flags allow."""

import sys

from rich.text import Text

from thunderloom.cli.output import note, notes, printable
from thunderloom.cli.status import describe_device
from thunderloom.cli.terminal import read_line
from thunderloom.domain.deployment import Deployment, DeployRequest, WorkerStatus
from thunderloom.domain.engine_summary import describe_tuning
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.planner.decision import choose_plan
from thunderloom.planner.history import remembered_request
from thunderloom.protocol.client import Client


async def ensure_deployed(client: Client, request: DeployRequest) -> Deployment:
    """Use the running deployment if it suits the request, and otherwise replace it."""
    status = await client.status()
    running = found = status.deployment_of(request.model)
    is_outdated = running is not None and await has_new_revision(client, running)
    try:
        if running is None or running.state == "failed":
            running = await _deploy_as_remembered(client, status, request)
        elif request.goal:
            running = await _redeploy_for_goal(client, running, request, is_outdated)
        elif is_outdated or not _satisfies(running, request):
            running = await _redeploy(client, running, request)
        if running is found and "improvements" in request.model_fields_set:
            await client.set_improvements(running.id, request.improvements)
        # A ready deployment's problems only explain why an earlier change was rolled back.
        is_usable = running is found and running.state == "ready"
        deployment = running if is_usable else await await_ready(client, running.id)
    except ThunderloomError as error:
        if error.code != "slow_device" or not await _confirm_slow_device(error):
            raise
        return await ensure_deployed(client, request.model_copy(update={"allow_slow_device": True}))
    note(f"{deployment.model} runs as {deployment.plan}")
    if tuned := describe_tuning(deployment.workload.tuning):
        note(f"Tuning: {', '.join(tuned)}")
    if request.tuning.compression.kind != "none" and not deployment.plan.has_stage_links:
        note("Compression has no effect, since this plan has no link between stages.", "yellow")
    for worker in deployment.workers:
        if worker.device and worker.device.fallback:
            note(f"{worker.node} uses {describe_device(worker.device)}. {worker.device.fallback}")
    return deployment


async def has_new_revision(client: Client, running: Deployment) -> bool:
    """Whether its files are no longer those that it loaded. If so, this also tells the person."""
    if not running.sources:  # it is being restored, and will read the files as they are
        return False
    for model in filter(None, (running.model, running.workload.tuning.draft_model)):
        try:
            spec = await client.describe(model)
        except ThunderloomError as error:
            if error.code == "model" and model == running.model:
                raise
            continue  # nothing shows that it has changed
        if spec.on_disk and not set(spec.sources) <= set(running.sources):
            note(f"The files of {spec.name} have changed, so it is loaded again.")
            return True
    return False


async def await_ready(client: Client, deployment_id: str) -> Deployment:
    with notes.status("Starting") as spinner:
        return await client.wait_ready(
            deployment_id, lambda seen: spinner.update(Text(_progress(seen)))
        )


def _satisfies(running: Deployment, request: DeployRequest) -> bool:
    devices = {worker.device.device for worker in running.workers if worker.device}
    return (
        not running.on_demand  # which could be unloaded while the command runs
        and request.plan in (None, running.plan)
        and request.context_tokens in (None, running.workload.context_tokens)
        and request.concurrency <= running.workload.concurrency
        and (request.device == "auto" or devices == {request.device})
        and request.tuning.over(running.workload.tuning) == running.workload.tuning
    )


async def _deploy_as_remembered(
    client: Client, status: Status, request: DeployRequest
) -> Deployment:
    """Fill in what the request leaves open as the model last ran, if that still works."""
    if request.model in status.history.deployments and not request.goal:
        amended = with_remembered(status, request)
        try:
            return await client.deploy(amended)
        except ThunderloomError as error:
            if amended == request or error.code not in ("plan", "memory", "model"):
                raise
            if not request.plan:
                note(f"It cannot run as it last did. {error.problems[0].cause}")
    return await client.deploy(request)


def with_remembered(status: Status, request: DeployRequest) -> DeployRequest:
    last = remembered_request(status, request.model)
    return _merged_request(last, request).model_copy(update={"plan": request.plan or last.plan})


async def _redeploy(client: Client, running: Deployment, request: DeployRequest) -> Deployment:
    """Redeploy, keeping every setting that the request leaves open, and the plan if it is valid."""
    amended = _merged_request(running.request(None), request)
    try:
        plan = request.plan or running.plan
        return await client.deploy(amended.model_copy(update={"plan": plan}))
    except ThunderloomError as error:
        if request.plan or error.code not in ("plan", "memory"):
            raise
    return await client.deploy(amended)


async def _redeploy_for_goal(
    client: Client, running: Deployment, request: DeployRequest, is_outdated: bool
) -> Deployment:
    """Redeploy for the request's goal, unless that gives the plan and workload already running."""
    amended = _merged_request(running.request(None), request)
    if request.goal == "context":
        amended = amended.model_copy(update={"context_tokens": request.context_tokens})
    draft = amended.tuning.draft_model
    spec = await client.describe(request.model)
    spec = spec.drafted_for(amended.tuning, await client.describe(draft) if draft else None)
    chosen = choose_plan(amended, spec, await client.status())
    is_same = chosen == (running.plan, running.workload) and _satisfies(running, request)
    if is_same and not is_outdated:
        return running
    return await client.deploy(amended)


def _merged_request(last: DeployRequest, request: DeployRequest) -> DeployRequest:
    given = request.model_fields_set
    kept = {
        "context_tokens": request.context_tokens or last.context_tokens,
        "concurrency": (request if "concurrency" in given else last).concurrency,
        "tuning": request.tuning.over(last.tuning),
        "improvements": (request if "improvements" in given else last).improvements,
        "allow_slow_device": request.allow_slow_device or last.allow_slow_device,
    }
    return request.model_copy(update=kept)


def _progress(deployment: Deployment) -> str:
    def state(worker: WorkerStatus) -> str:
        done = "" if worker.progress is None else f" {worker.progress:.0%}"
        return f"{worker.node}: {worker.phase}{done}"

    return printable(", ".join(map(state, deployment.workers)))


async def _confirm_slow_device(error: ThunderloomError) -> bool:
    if not sys.stdin.isatty():
        return False
    for problem in error.problems:
        note(problem.cause, style="yellow")
    return (await read_line("Continue anyway? [y/N] ") or "").strip().lower() in ("y", "yes")

"""`thunderloom serve`."""

import asyncio
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

from pydantic import ValidationError

from thunderloom.cli.deployments.ensure_deployed import ensure_deployed
from thunderloom.cli.models.downloads import follow_transfers
from thunderloom.cli.output import note
from thunderloom.domain.api import ApiSettings, ApiState
from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.on_demand import Loaded, LoadRequest, parse_duration_s
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_duration
from thunderloom.launch.connect import connect
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


@dataclass(frozen=True)
class ServeOptions:
    """A port or key that is given is remembered for later starts. An empty key removes the key."""

    port: int | None
    key: str | None
    on_network: bool
    on_demand: bool = False
    idle_unload: str | None = None


async def serve_model(
    request: DeployRequest | None, local_nodes: int, options: ServeOptions
) -> None:
    if task := asyncio.current_task():
        for ending in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(ending, task.cancel)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, task.cancel)
    with suppress(asyncio.CancelledError):  # a signal is how a server is meant to end
        async with connect(Home.default(), local_nodes) as connection:
            client = connection.client
            async with _listening(client, request.model if request else None, options) as api:
                for url in api.urls:
                    print(url, flush=True)
                if api.settings.key:
                    note("Clients need the API key. `--api-key ''` removes it.")
                await _serve(client, request, api, connection.temporary)


async def _serve(
    client: Client, request: DeployRequest | None, api: ApiState, is_temporary: bool
) -> None:
    announcement, deployment = f"Serving {api.urls[0]}/v1 until Ctrl-C.", None
    try:
        deployment = await ensure_deployed(client, request) if request else None
    except ThunderloomError as error:
        if not (request and error.code == "embedding" and request.plan is None):
            raise
        await _serve_embeddings(client, request.model, announcement)
    note(announcement)
    if api.settings.on_demand:
        idle_s = api.settings.idle_unload_s
        until = "its room is needed" if idle_s is None else f"idle for {format_duration(idle_s)}"
        note(f"A stored model loads when a request names it, and stays until {until}.")
    if deployment and not is_temporary:
        note("The model stays loaded afterwards. `thunderloom stop` frees it.")
    await _report_problems(client, deployment)


@asynccontextmanager
async def _listening(
    client: Client, model: str | None, options: ServeOptions
) -> AsyncIterator[ApiState]:
    """The agent closes the API when this stream ends, even if this process is killed."""

    async def hold(lease: AsyncIterator[ApiState]) -> None:
        with suppress(ThunderloomError):  # `_report_problems` says that the agent has ended
            await anext(lease, None)

    settings = _settings_for(model, options, (await client.api()).settings)
    async with aclosing(client.lease_api(settings)) as lease:
        api = await anext(lease)
        holding = asyncio.create_task(hold(lease))
        try:
            yield api
        finally:
            holding.cancel()
            await asyncio.wait([holding])


def _settings_for(model: str | None, options: ServeOptions, stored: ApiSettings) -> ApiSettings:
    try:
        return ApiSettings(
            enabled=True,
            port=stored.port if options.port is None else options.port,
            on_network=options.on_network,
            key=stored.key if options.key is None else options.key or None,
            default_model=model,
            on_demand=options.on_demand,
            idle_unload_s=_idle_unload_s(options.idle_unload, stored),
            allowed_origins=stored.allowed_origins,
        )
    except ValidationError as error:
        cause = (
            "An API key has 8 to 256 ASCII characters, and no spaces."
            if options.key
            else "Serving on the network needs an API key."
        )
        fix = f"Give one such as --api-key {secrets.token_hex(16)}"
        raise ThunderloomError.of("input", cause, fix) from error


def _idle_unload_s(given: str | None, stored: ApiSettings) -> float | None:
    if given is None:
        return stored.idle_unload_s
    seconds = -1 if given.lower() == "never" else parse_duration_s(given)
    return None if seconds < 0 else seconds


async def _serve_embeddings(client: Client, model: str, announcement: str) -> None:
    """Hold the model for as long as the command runs, and load it again if its worker is lost."""

    def is_loaded(status: Status) -> bool:
        return any(w.model == model for w in status.embedding_workers)

    if not ModelSource(ref=model).is_folder:
        await follow_transfers(client, await client.download(model), whole=True)
    while True:
        async with aclosing(client.load(LoadRequest(model=model, is_pinned=True))) as events:
            while not isinstance(loaded := await anext(events), Loaded):
                note(loaded.problem.cause)
            note(f"{model} runs on {loaded.node}")
            note(announcement)
            await client.wait_for(lambda status: not is_loaded(status))


async def _report_problems(client: Client, deployment: Deployment | None) -> None:
    """Print the deployment's problems. The API stays up, since the model may be deployed again."""
    reported = None
    async with aclosing(client.watch()) as statuses:
        async for status in statuses:
            if deployment is None:
                continue
            now = status.deployment_of(deployment.model)
            problems = " ".join(map(str, now.problems)) if now else "The model was stopped."
            if problems and problems != reported:
                note(problems, style="yellow")
            reported = problems
    raise ThunderloomError.of("stopped", "This Mac's agent has ended.", "Serve the model again.")

"""`thunderloom serve`."""

import asyncio
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass

from pydantic import ValidationError

from thunderloom.cli.deployments.ensure_deployed import ensure_deployed
from thunderloom.cli.output import note
from thunderloom.domain.api import ApiSettings, ApiState
from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.connect import connect
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


@dataclass(frozen=True)
class ServeOptions:
    """A port or key that is given is remembered for later starts. An empty key removes the key."""

    port: int | None
    key: str | None
    on_network: bool


async def serve_model(request: DeployRequest, local_nodes: int, options: ServeOptions) -> None:
    if task := asyncio.current_task():
        for ending in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(ending, task.cancel)
        if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as it is under nohup
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, task.cancel)
    with suppress(asyncio.CancelledError):  # a signal is how a server is meant to end
        async with connect(Home.default(), local_nodes) as connection:
            client = connection.client
            async with _listening(client, request.model, options) as api:
                for url in api.urls:
                    print(url, flush=True)
                if api.settings.key:
                    note("Clients need the API key. `--api-key ''` removes it.")
                deployment = await ensure_deployed(client, request)
                note(f"Serving {api.urls[0]}/v1 until Ctrl-C.")
                if not connection.temporary:
                    note("The model stays loaded afterwards. `thunderloom stop` frees it.")
                await _report_problems(client, deployment)


@asynccontextmanager
async def _listening(client: Client, model: str, options: ServeOptions) -> AsyncIterator[ApiState]:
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


def _settings_for(model: str, options: ServeOptions, stored: ApiSettings) -> ApiSettings:
    try:
        return ApiSettings(
            enabled=True,
            port=stored.port if options.port is None else options.port,
            on_network=options.on_network,
            key=stored.key if options.key is None else options.key or None,
            default_model=model,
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


async def _report_problems(client: Client, deployment: Deployment) -> None:
    """Print the deployment's problems. The API stays up, since the model may be deployed again."""
    reported = None
    async with aclosing(client.watch()) as statuses:
        async for status in statuses:
            now = status.deployment_of(deployment.model)
            problems = " ".join(map(str, now.problems)) if now else "The model was stopped."
            if problems and problems != reported:
                note(problems, style="yellow")
            reported = problems
    raise ThunderloomError.of("stopped", "This Mac's agent has ended.", "Serve the model again.")

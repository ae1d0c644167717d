"""`thunderloom bench`."""

import asyncio
import signal
from contextlib import aclosing

from rich.text import Text

from thunderloom.bench.benchmark import benchmark
from thunderloom.bench.report import BenchmarkProgress
from thunderloom.bench.settings import BenchmarkSettings
from thunderloom.bench.tables import as_text
from thunderloom.cli.deployments.ensure_deployed import ensure_deployed
from thunderloom.cli.output import note, notes, out, printable
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.connect import connect
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


async def model_to_benchmark(named: str | None) -> str:
    """Resolve a short name among the deployed models. With no name, the only deployed model."""
    async with Client() as client:
        deployments = (await client.status()).deployments if await client.is_running() else ()
    live = [item.model for item in deployments if item.state != "failed"]
    if named is not None:
        matches = [model for model in live if ModelSource(ref=model).name == named]
        return matches[0] if len(matches) == 1 else named
    if len(live) == 1:
        return live[0]
    cause = f"Several models are deployed: {', '.join(live)}." if live else "No model is deployed."
    raise ThunderloomError.of("input", cause, "Name one: thunderloom bench MODEL.")


async def run_benchmark(
    request: DeployRequest, local_nodes: int, settings: BenchmarkSettings, as_json: bool
) -> None:
    if request.context_tokens:
        settings.lengths(request.context_tokens)  # refuse before anything is loaded or replaced
    if task := asyncio.current_task():
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
    async with connect(Home.default(), local_nodes) as connection:
        deployment = await ensure_deployed(connection.client, request)
        async with aclosing(benchmark(connection.client, deployment.id, settings)) as events:
            with notes.status("Starting") as spinner:
                while isinstance(event := await anext(events), BenchmarkProgress):
                    spinner.update(Text(f"{event.description} ({event.fraction:.0%})"))
        if as_json:
            print(event.model_dump_json(indent=2))
        else:
            out.print(printable(as_text(event)))
        if not connection.temporary:
            note("The model stays loaded. `thunderloom stop` frees it.")

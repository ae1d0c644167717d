"""Thunderloom as a user runs it: real agents and workers, through the client, metrics watched."""

import asyncio
import json
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import Literal

from tests.benchmarks.versus.replies import Reply
from tests.benchmarks.versus.sides.ring import free_ports
from tests.support.cluster import deploy, stop_all
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.request import Message, Request, Token
from thunderloom.domain.sampling import Sampling
from thunderloom.domain.tuning import Speculation, Tuning
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

Split = Literal["alone", "pipeline", "tensor"]
Prompt = list[int] | str  # token ids, or a message for the chat template


class Thunderloom:
    def __init__(self, client: Client, deployment: Deployment) -> None:
        self._client, self._deployment = client, deployment

    async def restart(self, plan: str) -> None:
        """End the workers, and start others on this plan."""
        await stop_all(self._client)
        model, workload = self._deployment.model, dict(self._deployment.workload)
        self._deployment = await deploy(self._client, model, plan, **workload)

    async def serve(self) -> str:
        """Open the API, and return its address."""
        (port,) = free_ports(1)
        await self._client.configure_api(ApiSettings(enabled=True, port=port))
        return f"http://127.0.0.1:{port}"

    async def stream(
        self, prompt: Prompt, max_tokens: int, **settings: float
    ) -> AsyncIterator[int]:
        sampling = Sampling(**{"temperature": 0} | settings, max_tokens=max_tokens)
        if isinstance(prompt, str):
            request = Request(messages=[Message(role="user", content=prompt)], sampling=sampling)
        else:
            request = Request(prompt=prompt, sampling=sampling)
        async with aclosing(self._client.generate(self._deployment.id, request)) as events:
            async for event in events:
                if isinstance(event, Token):
                    yield event.id

    async def generate(self, prompt: Prompt, max_tokens: int) -> Reply:
        (reply,) = await self.generate_all([prompt], max_tokens)
        return reply

    async def generate_all(
        self, prompts: Sequence[Prompt], max_tokens: int, **settings: float
    ) -> list[Reply]:
        async def collect(prompt: Prompt) -> Reply:
            reply = Reply([], [])
            async for token in self.stream(prompt, max_tokens, **settings):
                reply.times_s.append(time.perf_counter() - started_s)
                reply.token_ids.append(token)
            if len(reply.token_ids) != max_tokens and not settings:  # a sampled one may end
                raise RuntimeError(f"A reply had {len(reply.token_ids)} tokens, not {max_tokens}.")
            return reply

        started_s = time.perf_counter()
        return await asyncio.gather(*map(collect, prompts))

    async def tally(self) -> EngineStats:
        """The totals since loading, warm-up included."""
        deployment = (await self._client.status()).deployment(self._deployment.id)
        return deployment.tallies[0] if deployment.tallies else EngineStats(leader="")

    async def bubbles(self) -> str:
        ratio = (await self.tally()).bubble_ratio_since(None)
        return "no bubble ratio reported" if ratio is None else f"bubble ratio {ratio:.0%}"


@asynccontextmanager
async def thunderloom(
    model: Path,
    split: Split,
    speculation: Speculation = "off",
    drafter: Path | None = None,
    **workload: int,
) -> AsyncIterator[Thunderloom]:
    with tempfile.TemporaryDirectory() as scratch:
        home = Home(Path(scratch))
        async with local_nodes(home, 1 if split == "alone" else 2), Client(home) as client:
            tuning = Tuning(speculation=speculation, draft_model=drafter and str(drafter))
            deployment = await deploy(client, model, _plan(model, split), tuning=tuning, **workload)
            watcher = asyncio.create_task(_watch_samples(client, deployment.id))
            try:
                yield Thunderloom(client, deployment)
            finally:
                watcher.cancel()
                await asyncio.gather(watcher, return_exceptions=True)  # a restart ends it


def _plan(model: Path, split: Split) -> str:
    config = json.loads((model / "config.json").read_text())
    layers = config.get("text_config", config)["num_hidden_layers"]
    half, last = layers // 2, layers - 1
    return {
        "alone": f"node1:0-{last}",
        "pipeline": f"node1:0-{half - 1},node2:{half}-{last}",
        "tensor": f"node1+node2:0-{last}",
    }[split]


async def _watch_samples(client: Client, deployment_id: str) -> None:
    """As the window does while it plots."""
    async with aclosing(client.samples(deployment_id)) as batches:
        async for _ in batches:
            pass

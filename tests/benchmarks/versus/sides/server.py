"""mlx-lm's own server, alone or as a pipeline of two ranks, with its default settings."""

import asyncio
import json
import signal
from asyncio.subprocess import Process
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import aiohttp

from tests.benchmarks.versus.models import text_of
from tests.benchmarks.versus.sides.ring import free_ports, ring

_START_S = 120


class Server:
    def __init__(self, ranks: list[Process], session: aiohttp.ClientSession) -> None:
        self._ranks, self.session = ranks, session

    @contextmanager
    def awake(self) -> Iterator[None]:
        """Its idle ranks spin in a receive, so they are stopped outside their turn."""
        self._signal(signal.SIGCONT)
        try:
            yield
        finally:
            self._signal(signal.SIGSTOP)

    async def stream(self, prompt: list[int], max_tokens: int) -> AsyncIterator[str]:
        """It takes only text, which for a prompt of whole words gives the same ids."""
        body = {"prompt": text_of(prompt), "max_tokens": max_tokens, "stream": True}
        async with self.session.post("/v1/completions", json=body) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    (choice,) = json.loads(line.removeprefix(b"data: "))["choices"]
                    if choice["text"]:
                        yield choice["text"]

    def _signal(self, number: int) -> None:
        for rank in self._ranks:
            rank.send_signal(number)


@asynccontextmanager
async def mlx_lm_server(model: Path, size: int = 2) -> AsyncIterator[Server]:
    (port,) = free_ports(1)
    arguments = ["--model", model, "--host", "127.0.0.1", "--port", port]
    arguments += ["--pipeline"] * (size > 1)
    async with (
        ring(size, "mlx_lm", "server", *arguments) as ranks,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}", raise_for_status=True) as session,
    ):
        await asyncio.wait_for(_listening(session), _START_S)
        yield Server(ranks, session)


async def _listening(session: aiohttp.ClientSession) -> None:
    while True:
        with suppress(aiohttp.ClientConnectorError):
            async with session.get("/health"):
                return
        await asyncio.sleep(0.2)

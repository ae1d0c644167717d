"""Both servers through one streaming HTTP client, on a model that is the lesser part of a token."""

import asyncio
import json
import time

import aiohttp

from tests.benchmarks.versus.models import TWO_LAYERS, prompt, seeded, text_of
from tests.benchmarks.versus.sides.ours import thunderloom
from tests.benchmarks.versus.sides.server import mlx_lm_server
from tests.benchmarks.versus.turns import WARM_UP, alternate, cpu_note, with_cpu_s
from tests.benchmarks.versus.verdict import Comparison, rate_at_least

PROMPT_TOKENS = 16
GREEDY, SAMPLED = {"temperature": 0}, {"temperature": 0.7, "top_k": 50, "top_p": 0.9}
LOADS = {  # streams, new tokens, settings and the target
    "one stream": (1, 400, GREEDY, 1.15),
    "32 streams, greedy": (32, 96, GREEDY, 2),
    "32 streams, sampled": (32, 96, SAMPLED, 2),
}


async def two_layers(runs):
    model = seeded(TWO_LAYERS)
    for split, size, place in ("alone", 1, "one node"), ("pipeline", 2, "two stages"):
        async with mlx_lm_server(model, size) as server:
            with server.awake():
                await _tokens_per_s(server.session, "default_model", WARM_UP, 4, 16, SAMPLED)
            async with (
                thunderloom(model, split, context_tokens=512, concurrency=32) as ours,
                aiohttp.ClientSession(await ours.serve(), raise_for_status=True) as session,
            ):
                await _tokens_per_s(session, "default", WARM_UP, 4, 16, SAMPLED)
                for name, load in LOADS.items():
                    work = f"Two layers over HTTP, {place}, {name}"
                    yield await _compare(runs, work, session, server, *load)


async def _compare(runs, work, session, server, streams, new_tokens, settings, target):
    def ours(run):
        return _tokens_per_s(session, "default", run, streams, new_tokens, settings)

    async def theirs(run):
        with server.awake():
            return await _tokens_per_s(
                server.session, "default_model", run, streams, new_tokens, settings
            )

    cpu_s = [], []
    rates = await alternate(runs, *map(with_cpu_s, (ours, theirs), cpu_s))
    note = cpu_note(*cpu_s, streams * new_tokens)
    return Comparison(work, "mlx-lm's server", "tokens/s", *rates, rate_at_least(target), note)


async def _tokens_per_s(session, model, run, streams, new_tokens, settings):
    """The whole job, prompts included. Every event is parsed, as a client would."""

    async def tokens(stream):
        body = settings | {
            "model": model,
            "prompt": text_of(prompt(PROMPT_TOKENS, run, stream, streams, settings)),
            "max_tokens": new_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        async with session.post("/v1/completions", json=body) as response:
            events = [json.loads(x[6:]) async for x in response.content if x.startswith(b"data: {")]
        return events[-1]["usage"]["completion_tokens"]

    started_s = time.perf_counter()
    return sum(await asyncio.gather(*map(tokens, range(streams)))) / (
        time.perf_counter() - started_s
    )

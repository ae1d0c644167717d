"""A whole benchmark: several runs of each scenario, and then a comparison of compressions."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator
from itertools import count

from thunderloom.bench.prompts import cached_prefill_request, decode_request, prefill_request
from thunderloom.bench.report import BenchmarkProgress, BenchmarkReport, ScenarioTiming, TimedRun
from thunderloom.bench.settings import BenchmarkSettings
from thunderloom.bench.timer import RequestTimer
from thunderloom.domain.comparison import NO_STAGE_LINKS, CompressionEffect
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.protocol.client import Client

_COLD, _CACHED, _ONE, _MANY = "a new prompt", "a cached prompt", "one stream", "many streams"
_WARM_UP_TOKENS = 4
_DISTURBED = "Other requests ran during the benchmark, and may have slowed it."


async def benchmark(
    client: Client, deployment_id: str, settings: BenchmarkSettings
) -> AsyncGenerator[BenchmarkProgress | BenchmarkReport, None]:
    """Yield progress, and the report last. Cancelling this cancels its requests."""
    if (await client.status()).deployment(deployment_id) is None:
        raise ThunderloomError.of(
            "stopped", "The model was stopped.", "Run it again to benchmark it."
        )
    deployment = await client.wait_ready(deployment_id)
    prompt_tokens, max_tokens = settings.lengths(deployment.workload.context_tokens)
    timer = RequestTimer(client, deployment)
    rounds = 1 + settings.runs + settings.compressions

    yield BenchmarkProgress("Warming up", 0)
    words = await _words_for(client, deployment_id, prompt_tokens)
    for _, requests in _scenarios(
        words, min(max_tokens, _WARM_UP_TOKENS), settings.streams, count()
    ):
        await timer.time(*requests)

    runs: dict[str, list[TimedRun]] = defaultdict(list)
    seeds = count()
    for run in range(1, settings.runs + 1):
        scenarios = _scenarios(words, max_tokens, settings.streams, seeds)
        for done, (scenario, requests) in enumerate(scenarios):
            description = f"Run {run} of {settings.runs}: {scenario}"
            yield BenchmarkProgress(description, (run + done / len(scenarios)) / rounds)
            runs[scenario].append(await timer.time(*requests))
    notes = [] if all(run.was_alone for kind in runs.values() for run in kind) else [_DISTURBED]

    effects: tuple[CompressionEffect, ...] = ()
    if settings.compressions:
        yield BenchmarkProgress("Comparing compressions", 1 - 1 / rounds)
        try:
            effects = await client.compare_compressions(deployment_id)
        except ThunderloomError as error:
            if NO_STAGE_LINKS not in error.problems:
                raise
            notes.append(NO_STAGE_LINKS.cause)

    yield BenchmarkReport(
        model=deployment.model,
        plan=deployment.plan,
        context_tokens=deployment.workload.context_tokens,
        tuning=deployment.workload.tuning,
        runs=settings.runs,
        cold_prompt=ScenarioTiming.of(runs[_COLD]),
        cached_prompt=ScenarioTiming.of(runs[_CACHED]),
        one_stream=ScenarioTiming.of(runs[_ONE]),
        many_streams=ScenarioTiming.of(runs[_MANY]) if runs[_MANY] else None,
        compressions=effects,
        notes=tuple(notes),
    )


def _scenarios(
    words: int, max_tokens: int, streams: int, seeds: Iterator[int]
) -> list[tuple[str, list[Request]]]:
    """One run of every scenario, each as its name and its requests."""
    cold = prefill_request(words)
    one, *many = (decode_request(next(seeds), max_tokens) for _ in range(1 + streams))
    scenarios = [(_COLD, [cold]), (_CACHED, [cached_prefill_request(cold)]), (_ONE, [one])]
    return [*scenarios, (_MANY, many)] if streams > 1 else scenarios


async def _words_for(client: Client, deployment_id: str, tokens: int) -> int:
    """The largest number of words whose prompt has at most this many tokens."""
    fitting, too_many = 1, tokens + 1
    while too_many - fitting > 1:
        words = (fitting + too_many) // 2
        if await client.count_tokens(deployment_id, prefill_request(words)) <= tokens:
            fitting = words
        else:
            too_many = words
    return fitting

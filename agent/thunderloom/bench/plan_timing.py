"""Times one running plan with the requests that `tune` gives to every plan."""

from collections.abc import AsyncGenerator
from statistics import median_low
from time import time

from thunderloom.bench.prompts import decode_request, prefill_request
from thunderloom.bench.report import BenchmarkProgress
from thunderloom.bench.timer import RequestTimer
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.figures import decode_rate
from thunderloom.domain.history import PlanMeasurement, Throughput
from thunderloom.domain.metrics import PrefillTiming
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner.history import conditions_of
from thunderloom.protocol.client import Client

MIN_CONTEXT_TOKENS = 128

_WARM_UP_TOKENS, _REPLY_TOKENS, _REPLIES = 6, 33, 3
_PROMPT_WORDS = 400
_STREAMS = 4
_TOO_SLOW = 1 / 3  # of the best decode rate so far. A longer test of such a plan may take hours.


async def time_plan(
    client: Client, deployment: Deployment, fingerprint: str, best_rate: float
) -> AsyncGenerator[BenchmarkProgress | PlanMeasurement, None]:
    """Yield progress, and the measurement last."""
    timer = RequestTimer(client, deployment)
    yield BenchmarkProgress("warming up", 0)
    runs = [await timer.time(decode_request(0, _WARM_UP_TOKENS))]
    medians_ms = [await _median_ms(client, deployment)]
    prefill = throughput = None
    if decode_rate(medians_ms) >= _TOO_SLOW * best_rate:
        runs, medians_ms = [], []
        for number in range(_REPLIES):
            yield BenchmarkProgress("timing decode", (1 + number) / (_REPLIES + 3))
            runs.append(await timer.time(decode_request(number, _REPLY_TOKENS)))
            medians_ms.append(await _median_ms(client, deployment))
        yield BenchmarkProgress("timing prefill", (1 + _REPLIES) / (_REPLIES + 3))
        run = await timer.time(
            prefill_request(min(_PROMPT_WORDS, deployment.workload.context_tokens // 4))
        )
        tokens = run.results[0].prompt_tokens - run.results[0].cached_tokens
        prefill = PrefillTiming(tokens=tokens, first_token_ms=run.first_token_ms)
        yield BenchmarkProgress("timing throughput", (2 + _REPLIES) / (_REPLIES + 3))
        run = await timer.time(*(decode_request(seed, _REPLY_TOKENS) for seed in range(_STREAMS)))
        throughput = Throughput(
            streams=_STREAMS, tokens_per_second=run.completion_tokens / run.elapsed_s
        )
    if not all(run.was_alone for run in runs):
        cause = f"Other requests to {deployment.name} would spoil the timings."
        raise ThunderloomError.of("busy", cause, "Try again when it is idle.")
    results, status = [run.results[0] for run in runs], await client.status()
    tallies = (status.deployment(deployment.id) or deployment).tallies
    yield PlanMeasurement(
        model=deployment.model,
        fingerprint=fingerprint,
        plan=deployment.plan,
        workload=deployment.workload,
        measured_s=time(),
        conditions=conditions_of(status),
        decode_tokens_per_second=decode_rate(medians_ms),
        context_tokens=median_low(r.prompt_tokens + r.completion_tokens // 2 for r in results),
        paces=tuple(stats.pace for stats in tallies if stats.pace),
        prefill=prefill,
        throughput=throughput,
        is_timed=True,
    )


async def _median_ms(client: Client, deployment: Deployment) -> float:
    """The engine's time for a token of the latest reply, as `status` and the plots show it."""
    now = (await client.status()).deployment(deployment.id) or deployment
    if times_ms := [stats.token_time.median_ms for stats in now.tallies if stats.token_time]:
        return max(times_ms)
    raise ThunderloomError.of("worker", "The plan reported no timings.", "Try again.")

"""Timing requests on one epoch of a deployment."""

import asyncio
import time
from collections.abc import Sequence

from thunderloom.bench.report import TimedRun
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request, Result
from thunderloom.domain.status import Status
from thunderloom.protocol.client import Client

_STATS_TIMEOUT_S = 10.0
_SUMMED_FIELDS = {
    *("busy_ms", "compute_ms", "generated_tokens", "drafted_tokens", "accepted_tokens"),
    *("running", "waiting"),
}


class RequestTimer:
    def __init__(self, client: Client, deployment: Deployment) -> None:
        self._client = client
        self._deployment = deployment

    async def time(self, *requests: Request) -> TimedRun:
        """Send the requests together, and wait until the engine's stats include them."""
        before = self._total(await self._client.status())
        started_s = time.perf_counter()
        results = await self._complete(requests)
        elapsed_s = time.perf_counter() - started_s
        due = before.generated_tokens + sum(result.completion_tokens for result in results)
        return TimedRun(
            results, elapsed_s, before if _is_idle(before) else None, await self._await_stats(due)
        )

    async def _complete(self, requests: Sequence[Request]) -> list[Result]:
        replies = (self._client.complete(self._deployment.id, request) for request in requests)
        tasks = [asyncio.create_task(reply) for reply in replies]
        try:
            return [result for results in await asyncio.gather(*tasks) for result in results]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _await_stats(self, due_tokens: int) -> EngineStats | None:
        """The stats once they reach `due_tokens`. None if other requests keep the engine busy."""

        def is_counted(status: Status) -> bool:
            total = self._total(status)
            surplus = total.generated_tokens - due_tokens
            return surplus > 0 or (surplus == 0 and _is_idle(total))

        try:
            total = self._total(
                await asyncio.wait_for(self._client.wait_for(is_counted), _STATS_TIMEOUT_S)
            )
        except TimeoutError:
            return None
        return total if _is_idle(total) else None

    def _total(self, status: Status) -> EngineStats:
        """The stats of all replicas, summed."""
        now = status.deployment(self._deployment.id)
        if now is None or now.epoch != self._deployment.epoch:
            cause = "The model was stopped or given another plan during the benchmark."
            raise ThunderloomError.of("stopped", cause, "Run the benchmark again.")
        if now.problems:
            raise ThunderloomError(*now.problems)
        sums = {name: sum(getattr(stats, name) for stats in now.tallies) for name in _SUMMED_FIELDS}
        return EngineStats(leader=now.coordinator, **sums)


def _is_idle(stats: EngineStats) -> bool:
    return not stats.running and not stats.waiting

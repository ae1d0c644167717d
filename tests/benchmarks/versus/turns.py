"""Running the sides in turn, each on a quiet machine."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from statistics import median
from typing import TypeVar

import psutil

Figure = TypeVar("Figure")
Measure = Callable[[int], Awaitable[Figure]]  # given the run's number, which picks its prompts

WARM_UP = -1  # the number of a run that is not recorded

_QUIET_CORES = 0.2
_GLANCE_S = 0.25
_SETTLE_S = 5.0


async def alternate(runs: int, ours: Measure, *baselines: Measure) -> list[list[Figure]]:
    """Each side's figures, ours first. The baselines go first and last, so they run once more."""
    figures = {measure: [] for measure in (ours, *baselines)}
    for run in range(runs + 1):
        for measure in (*baselines, ours) if run < runs else baselines:
            await _settle()
            figures[measure].append(await measure(run))
    return list(figures.values())


def with_cpu_s(measure: Measure, spent_s: list[float]) -> Measure:
    """Also notes each run's CPU time, in every process that the benchmark has started."""

    def total_s() -> float:
        return sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(True))

    async def measured(run: int):
        before_s = total_s()
        figure = await measure(run)
        spent_s.append(total_s() - before_s)
        return figure

    return measured


def cpu_note(ours_s: Sequence[float], theirs_s: Sequence[float], tokens: int) -> str:
    ours, theirs = (1000 * median(spent_s) / tokens for spent_s in (ours_s, theirs_s))
    return f"CPU time a token: {ours:.2f} ms against {theirs:.2f}"


async def quickest(settings: Iterable[int], seconds: Callable[[int], Awaitable[float]]) -> int:
    times_s = {}
    for setting in settings:
        await _settle()
        times_s[setting] = await seconds(setting)
    return min(times_s, key=times_s.get)


async def _settle() -> None:
    deadline = time.monotonic() + _SETTLE_S
    while (cores := await _busy_cores()) > _QUIET_CORES:
        if time.monotonic() > deadline:
            print(f"Warning: {cores:.1f} cores are busy as a run starts.", file=sys.stderr)
            return


async def _busy_cores() -> float:
    psutil.cpu_percent(percpu=True)
    await asyncio.sleep(_GLANCE_S)
    return sum(psutil.cpu_percent(percpu=True)) / 100

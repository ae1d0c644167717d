"""A benchmark's progress and results. Pure. `bench --json` prints a `BenchmarkReport`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median, median_low

from thunderloom.domain.base import Frozen
from thunderloom.domain.comparison import CompressionEffect
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.plan import Plan
from thunderloom.domain.request import Result
from thunderloom.domain.tuning import Tuning


@dataclass(frozen=True)
class BenchmarkProgress:
    description: str
    fraction: float


@dataclass(frozen=True)
class TimedRun:
    """Requests that were sent together, and the deployment's stats before and after them."""

    results: Sequence[Result]
    elapsed_s: float
    before: EngineStats | None  # None unless the deployment was idle
    after: EngineStats | None

    @property
    def completion_tokens(self) -> int:
        return sum(result.completion_tokens for result in self.results)

    @property
    def was_alone(self) -> bool:
        """Whether no other request ran at the same time."""
        if self.before is None or self.after is None:
            return False
        return self.after.generated_tokens - self.before.generated_tokens <= self.completion_tokens

    @property
    def first_token_ms(self) -> float:
        return median(result.time_to_first_token_ms or result.latency_ms for result in self.results)

    @property
    def tokens_per_second(self) -> float | None:
        """Total throughput for several requests.

        For one, its decode rate, or its prefill rate if it produced a single token.
        """
        first, *others = self.results
        if others:
            return self.completion_tokens / self.elapsed_s
        if first.completion_tokens > 1:
            return first.tokens_per_second
        return (first.prompt_tokens - first.cached_tokens) * 1000 / self.first_token_ms


class MedianRange(Frozen):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float | None]) -> "MedianRange | None":
        known = [value for value in values if value is not None]
        return cls(median=median(known), low=min(known), high=max(known)) if known else None


class ScenarioTiming(Frozen):
    """One scenario, over all runs. Lengths are those of one request."""

    streams: int
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    time_to_first_token_ms: MedianRange | None
    tokens_per_second: MedianRange | None
    bubble_ratio: MedianRange | None
    drafted_tokens: int
    accepted_tokens: int

    @classmethod
    def of(cls, runs: Sequence[TimedRun]) -> "ScenarioTiming":
        results = [result for run in runs for result in run.results]
        stats = [(run.before, run.after) for run in runs if run.before and run.after]
        return cls(
            streams=len(runs[0].results),
            prompt_tokens=median_low(result.prompt_tokens for result in results),
            cached_tokens=median_low(result.cached_tokens for result in results),
            completion_tokens=median_low(result.completion_tokens for result in results),
            time_to_first_token_ms=MedianRange.of(run.first_token_ms for run in runs),
            tokens_per_second=MedianRange.of(run.tokens_per_second for run in runs),
            bubble_ratio=MedianRange.of(new.bubble_ratio_since(old) for old, new in stats),
            drafted_tokens=sum(new.drafted_tokens - old.drafted_tokens for old, new in stats),
            accepted_tokens=sum(new.accepted_tokens - old.accepted_tokens for old, new in stats),
        )


class BenchmarkReport(Frozen):
    model: str
    plan: Plan
    context_tokens: int
    tuning: Tuning
    runs: int
    cold_prompt: ScenarioTiming
    cached_prompt: ScenarioTiming
    one_stream: ScenarioTiming
    many_streams: ScenarioTiming | None  # None if only one was asked for
    compressions: tuple[CompressionEffect, ...]
    notes: tuple[str, ...]

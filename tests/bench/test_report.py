import pytest

from thunderloom.bench.report import BenchmarkReport, MedianRange, ScenarioTiming, TimedRun
from thunderloom.bench.settings import BenchmarkSettings
from thunderloom.bench.tables import tables
from thunderloom.domain.comparison import CompressionEffect, compressions_to_compare
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Result
from thunderloom.domain.tuning import Compression, Tuning

BEFORE = EngineStats(leader="b", busy_ms=1000, compute_ms=100, generated_tokens=7, drafted_tokens=5)


def result(tokens, first_ms=500, rate=None):
    return Result.model_construct(
        prompt_tokens=110,
        cached_tokens=10,
        completion_tokens=tokens,
        time_to_first_token_ms=first_ms,
        tokens_per_second=rate,
    )


def run(*results, others=0):
    generated = 7 + others + sum(item.completion_tokens for item in results)
    counts = {"generated_tokens": generated, "drafted_tokens": 9, "accepted_tokens": 1}
    return TimedRun(
        results, 4, BEFORE, EngineStats(leader="b", busy_ms=1400, compute_ms=400, **counts)
    )


def test_a_rate_counts_uncached_prompt_tokens_one_reply_or_all_replies():
    assert run(result(1)).tokens_per_second == 200
    assert run(result(9, rate=30)).tokens_per_second == 30
    assert run(result(10, rate=30), result(10, rate=30)).tokens_per_second == 5


def test_a_timing_has_medians_and_counts_only_its_own_change_in_the_stats():
    timing = ScenarioTiming.of([run(result(1, first_ms)) for first_ms in (100, 900, 200)])
    assert timing.time_to_first_token_ms == MedianRange(median=200, low=100, high=900)
    assert timing.bubble_ratio.median == 0.25
    assert (timing.drafted_tokens, timing.accepted_tokens) == (12, 3)


def test_other_requests_are_noticed_and_missing_stats_are_not_zero():
    without_stats = TimedRun([result(1)], 1, BEFORE, None)
    assert run(result(1)).was_alone
    assert not run(result(1), others=1).was_alone
    assert not without_stats.was_alone
    assert ScenarioTiming.of([without_stats]).bubble_ratio is None


def test_default_lengths_shrink_to_the_context_and_given_ones_are_refused():
    assert BenchmarkSettings().lengths(8192) == (512, 64)
    assert BenchmarkSettings().lengths(80) == (48, 48)
    with pytest.raises(ThunderloomError, match="48 tokens at most"):
        BenchmarkSettings(max_tokens=49).lengths(80)
    with pytest.raises(ThunderloomError, match="needs a context of 64"):
        BenchmarkSettings().lengths(16)


def test_the_tables_format_ranges_amounts_and_unknowns():
    timing = ScenarioTiming.of([run(result(1, first_ms)) for first_ms in (50, 1250, 200)])
    own = Compression(kind="top-k", amount=0.5)
    figures = {"link_bytes_per_token": 1200, "saved": 0.47, "top1_agreement": 0.5}
    report = BenchmarkReport(
        model="m",
        plan="a:0-2,b:3-5",
        context_tokens=512,
        tuning=Tuning(),
        runs=3,
        **dict.fromkeys(("cold_prompt", "cached_prompt", "one_stream"), timing),
        many_streams=None,
        compressions=[
            CompressionEffect(compression=c, kl_divergence=None, **figures)
            for c in compressions_to_compare(own)
        ],
        notes=(),
    )
    speeds, compressions = tables(report)
    again = "Again, 10 tokens cached", "200 (50.0–1,250)", "—", "25", "3 of 12"
    assert (len(speeds.rows), speeds.rows[1]) == (3, again)
    assert compressions.rows[3] == ("top-k at 0.5", "1,200", "47%", "not finite", "50.0%")
    assert compressions.rows[4][0] == "random-k at 0.25"

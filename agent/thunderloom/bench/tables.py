"""A benchmark's report as tables of text, for both the terminal and the window."""

from collections.abc import Callable
from dataclasses import dataclass

from thunderloom.bench.report import BenchmarkReport, MedianRange, ScenarioTiming
from thunderloom.domain.comparison import CompressionEffect
from thunderloom.domain.engine_summary import describe_tuning
from thunderloom.domain.tuning import SPARSE_KINDS

_UNKNOWN = "—"

Row = tuple[str, ...]


@dataclass(frozen=True)
class ReportTable:
    """The first column names each row, and the others hold figures."""

    titles: Row
    rows: tuple[Row, ...]
    caption: str

    def __str__(self) -> str:
        lines = (self.titles, *self.rows)
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        padded = ((name.ljust(first), *map(str.rjust, cells, widths)) for name, *cells in lines)
        return "\n".join([*("   ".join(line).rstrip() for line in padded), self.caption])


def tables(report: BenchmarkReport) -> list[ReportTable]:
    return [_speeds(report), *([_compressions(report)] if report.compressions else [])]


def as_text(report: BenchmarkReport) -> str:
    facts = [f"{report.context_tokens:,} tokens of context", *describe_tuning(report.tuning)]
    heading = f"{report.model} as {report.plan}, with {', '.join(facts)}"
    return "\n\n".join([heading, *map(str, tables(report)), *report.notes])


def _speeds(report: BenchmarkReport) -> ReportTable:
    cold, cached = report.cold_prompt, report.cached_prompt
    rows = [
        _speed_row(f"New prompt, {cold.prompt_tokens:,} tokens", cold),
        # Too few tokens are left to prefill for a rate to mean anything.
        _speed_row(
            f"Again, {cached.cached_tokens:,} tokens cached",
            cached.model_copy(update={"tokens_per_second": None}),
        ),
    ]
    for timing in filter(None, (report.one_stream, report.many_streams)):
        streams = "1 stream" if timing.streams == 1 else f"{timing.streams} streams"
        rows.append(_speed_row(f"{streams} of {timing.completion_tokens:,} tokens", timing))
    runs = f"Median of {report.runs} runs (lowest–highest)" if report.runs > 1 else "One run"
    caption = f"{runs}. Bubble is the fraction of time that the stages were idle."
    titles = "Work", "First token, ms", "Tokens a second", "Bubble, %", "Drafts accepted"
    return ReportTable(titles, tuple(rows), caption)


def _speed_row(scenario: str, timing: ScenarioTiming) -> Row:
    drafted = timing.drafted_tokens
    return (
        scenario,
        _format_range(timing.time_to_first_token_ms, _format_figure),
        _format_range(timing.tokens_per_second, _format_figure),
        _format_range(timing.bubble_ratio, lambda ratio: f"{ratio * 100:.0f}"),
        f"{timing.accepted_tokens:,} of {drafted:,}" if drafted else _UNKNOWN,
    )


def _compressions(report: BenchmarkReport) -> ReportTable:
    titles = "Compression", "Bytes a token", "Saved", "KL divergence", "Top-1 agreement"
    caption = "One passage with each compression, compared with the same passage uncompressed."
    return ReportTable(titles, tuple(map(_compression_row, report.compressions)), caption)


def _compression_row(effect: CompressionEffect) -> Row:
    kind, amount = effect.compression.kind, effect.compression.amount
    return (
        f"{kind} at {amount:g}" if kind in SPARSE_KINDS else kind,
        f"{effect.link_bytes_per_token:,.0f}",
        f"{effect.saved:z.0%}",
        "not finite" if effect.kl_divergence is None else f"{effect.kl_divergence:.5f}",
        f"{effect.top1_agreement:.1%}",
    )


def _format_range(spread: MedianRange | None, format_value: Callable[[float], str]) -> str:
    if spread is None:
        return _UNKNOWN
    middle, low, high = map(format_value, (spread.median, spread.low, spread.high))
    return middle if low == high else f"{middle} ({low}–{high})"


def _format_figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:.1f}"

"""The comparison of a model's plans as text, for both the terminal and the window."""

from typing import NamedTuple

from thunderloom.planner.comparison import ComparedPlan

COLUMNS = ("Decode", "Prefill", "First token", "Throughput", "Context")
_UNKNOWN = "—"


class Cell(NamedTuple):
    measured: str
    predicted: str = ""  # for the context, the longest that would fit


def cells(row: ComparedPlan) -> tuple[Cell, ...]:
    """One for each of `COLUMNS`. Rates are in tokens a second."""
    item, expected = row.measured, row.predicted_prefill
    prefill, throughput = item.prefill, item.throughput
    return (
        Cell(_rate(item.decode_tokens_per_second), _rate(row.predicted_decode)),
        Cell(
            _rate(prefill.tokens_per_second if prefill else None),
            _rate(expected.prefill_tokens_per_second if expected else None),
        ),
        Cell(
            _seconds(prefill.first_token_ms if prefill else None),
            _seconds(expected.first_token_ms if expected else None),
        ),
        Cell(
            _rate(throughput.tokens_per_second if throughput else None),
            _rate(row.predicted_throughput),
        ),
        Cell(_tokens(item.workload.context_tokens), _tokens(row.longest_context)),
    )


def conditions(row: ComparedPlan) -> str:
    item = row.measured
    parts = ["Timed with set requests" if item.is_timed else "Seen in use"]
    parts += [f"decode at {item.context_tokens:,} tokens"]
    parts += [f"a prompt of {item.prefill.tokens:,}"] if item.prefill else []
    parts += [f"{item.throughput.streams} replies at once"] if item.throughput else []
    changed = "" if row.is_current else " Its Macs or links have changed since."
    return f"{', '.join(parts)}.{changed}"


def _rate(value: float | None) -> str:
    return _UNKNOWN if value is None else f"{value:,.{(value < 100) + (value < 1)}f}"


def _seconds(ms: float | None) -> str:
    return _UNKNOWN if ms is None else f"{ms / 1000:,.{1 + (ms < 10_000)}f} s"


def _tokens(count: int | None) -> str:
    return _UNKNOWN if count is None else f"{count:,}" if count % 1024 else f"{count // 1024}K"

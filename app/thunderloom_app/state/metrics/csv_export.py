"""Exports a timeline as CSV."""

import csv
import io
from bisect import bisect
from collections.abc import Sequence
from math import isnan, nan

import numpy as np

from thunderloom.domain.figures import TIMING_PARTS
from thunderloom_app.state.metrics.axes import Capacities
from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.state.metrics.series import Series

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def as_csv(model: str, series: Series, capacities: Capacities, events: Sequence[PlotMark]) -> str:
    """One row for each sample, and one for each event. A cell is empty where it is unknown."""
    axes, shares = series.axes, series.link_shares
    used = np.flatnonzero(np.isfinite(series.link_bytes).any(axis=0))
    links, rates = [axes.links[column] for column in used], series.link_bytes_per_s[:, used]
    header = ["ended_unix_s", "token_index", "tokens_fed", "tokens_yielded", "latency_ms"]
    header += [f"{node} {part}" for node in axes.nodes for part in TIMING_PARTS]
    for unit in ("bytes", "bytes_per_s", "share_of_capacity", "link_ms"):
        header += [f"{source} to {target} {unit}" for source, target in links]
    header += [f"{one} and {other} share_of_time" for one, other in shares]
    table = np.column_stack(
        [
            series.ended_s,
            series.token_index,
            series.input_tokens,
            np.where(np.isnan(series.token_index), 0, series.yielded),
            series.latency_ms,
            series.timings_ms.reshape(len(series), len(TIMING_PARTS) * len(axes.nodes)),
            series.link_bytes[:, used],
            rates,
            rates / np.array([capacities.get(link, nan) for link in links]),
            series.link_ms[:, used],
            *shares.values(),
        ]
    )
    header.append("model")
    rows = [
        [*map(_number, numbers.tolist()), _text(model), _text(axes.replicas[int(replica)]), "", ""]
        for numbers, replica in zip(table, series.replica, strict=True)
    ]
    for event in events:
        row = [_number(event.time_s), *[""] * len(header), _text(event.label), _text(event.detail)]
        rows.insert(bisect(rows, event.time_s, key=lambda row: float(row[0])), row)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_text, [*header, "replica", "event", "event_detail"]))
    for row in rows:  # `writerows` would hold the GIL, and freeze the window
        writer.writerow(row)
    return text.getvalue()


def _number(value: float) -> str:
    return "" if isnan(value) else f"{value:.14g}"


def _text(cell: str) -> str:
    return f"'{cell}" if cell.startswith(_FORMULA_STARTS) else cell

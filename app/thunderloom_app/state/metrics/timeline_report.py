"""Reports on a timeline: a sentence that names the bottleneck, and the CSV export."""

import csv
import io
from bisect import bisect
from collections.abc import Sequence
from math import isnan, nan

import numpy as np

from thunderloom_app.state.metrics.axes import Capacities
from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.state.metrics.series import COMPUTE, Series
from thunderloom_app.state.metrics.timeline import SampleTimeline

_NOTABLY_SLOWER = 1.5  # per layer; a smaller ratio may be only the last stage's output head
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def bottleneck(timeline: SampleTimeline, series: Series) -> str | None:
    """One sentence on where the latest reply in `series` spent its time under the current plan."""
    series = series.of_replicas(timeline.replicas)
    tokens = series.latest_request.steady_tokens
    latency_ms = float(tokens.latency_ms.sum())
    computed = zip(series.axes.groups, tokens.stages_ms[..., COMPUTE].sum(axis=0), strict=True)
    spent = {group: float(ms) for group, ms in computed if ms > 0}
    if not spent or latency_ms <= 0:
        return None
    slowest = max(spent, key=spent.__getitem__)
    elsewhere = 1 - sum(spent.values()) / latency_ms
    if elsewhere > spent[slowest] / latency_ms:
        if len(np.unique(series.current_requests.request)) > 1:
            return f"Other requests and links take {elsewhere:.0%} of each token."
        if timeline.has_draft_model:
            return f"The draft model and the links take {elsewhere:.0%} of each token."
        if len(timeline.plan.nodes) > 1:
            return f"Links and scheduling take {elsewhere:.0%} of each token, more than any Mac."
    who = " + ".join(slowest) + (" takes" if len(slowest) == 1 else " take")
    sentence = f"{who} {min(1, spent[slowest] / latency_ms):.0%} of each token"
    if len(slowest) > 1:  # a tensor-parallel group's compute time includes its all-reduces
        return sentence + ", including their all-reduces."
    per_layer = {group: ms / _layer_count(timeline, group) for group, ms in spent.items()}
    fastest = min(per_layer, key=per_layer.__getitem__)
    if (ratio := per_layer[slowest] / per_layer[fastest]) >= _NOTABLY_SLOWER:
        if any(replica.stages[-1].nodes == slowest for replica in timeline.plan.replicas):
            sentence += ", including the output head"
        sentence += f"; {' + '.join(fastest)} is {ratio:.1f}× as fast per layer"
    return sentence + "."


def as_csv(series: Series, capacities: Capacities, events: Sequence[PlotMark]) -> str:
    """One row for each sample, and one for each event. A cell is empty where it is unknown."""
    axes = series.axes
    header = ["ended_unix_s", "token_index", "tokens_fed", "tokens_yielded", "latency_ms"]
    header += [f"{n} {part}_ms" for n in axes.nodes for part in ("compute", "transfer", "wait")]
    for unit in ("bytes", "bytes_per_s", "share_of_capacity"):
        header += [f"{source} to {target} {unit}" for source, target in axes.links]
    rates = series.link_bytes_per_s
    table = np.column_stack(
        [
            series.ended_s,
            series.token_index,
            series.input_tokens,
            np.where(np.isnan(series.token_index), 0, series.yielded),
            series.latency_ms,
            series.timings_ms.reshape(len(series), 3 * len(axes.nodes)),
            series.link_bytes,
            rates,
            rates / np.array([capacities.get(link, nan) for link in axes.links]),
        ]
    )
    rows = [
        [*map(_number, numbers.tolist()), _text(axes.replicas[int(replica)]), "", ""]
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


def _layer_count(timeline: SampleTimeline, group: tuple[str, ...]) -> int:
    return sum(len(stage.layers) for stage in timeline.plan.stages if stage.nodes == group)

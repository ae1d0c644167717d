"""The live figures above the plots. Pure. A figure that is not measured has the value None."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from thunderloom.domain.engine_summary import bubble_ratio
from thunderloom.domain.metrics import EngineStats, NodeLoad
from thunderloom.domain.units import format_bytes
from thunderloom_app.state.formatting import duration, percent
from thunderloom_app.state.metrics.axes import Capacities
from thunderloom_app.state.metrics.series import Series
from thunderloom_app.state.metrics.timeline import SampleTimeline


@dataclass(frozen=True)
class LiveFigure:
    title: str
    value: str | None
    detail: str


def live_figures(
    timeline: SampleTimeline,
    series: Series,
    replica_stats: Sequence[EngineStats],
    capacities: Capacities,
) -> list[LiveFigure]:
    """`series` is the part in view. Prefill uses the whole timeline, as it may be out of view."""
    loads = [load for stats in replica_stats for load in stats.nodes]
    bubbles = bubble_ratio(replica_stats)
    busy = {load.node: _busy(stats, load) for stats in replica_stats for load in stats.nodes}
    all_reduce = _highest_load(
        "All-reduce", "Time per all-reduce", loads, lambda load: load.all_reduce_ms, duration
    )
    return [
        _prefill(timeline.series, series.request[-1]),
        *_decode(series.steady_tokens),
        _highest_of("Compute", "Share of active time spent computing", busy, percent),
        _highest_load(
            "Memory", "Allocated by MLX", loads, lambda load: load.memory_bytes, format_bytes
        ),
        _link(series, capacities),
        LiveFigure(
            "Bubbles",
            None if bubbles is None else f"{bubbles:.0%}",
            "Share of the stages' time spent idle while requests were running.",
        ),
        *[all_reduce] * any(len(stage.nodes) > 1 for stage in timeline.plan.stages),
    ]


def _busy(stats: EngineStats, load: NodeLoad) -> float:
    """The recent value while requests run, and the whole run's value when idle."""
    return load.recent_busy if stats.running else load.busy


def _prefill(series: Series, request: float) -> LiveFigure:
    in_request = series.request == request
    firsts = np.flatnonzero(in_request & (series.token_index == 0))
    if not len(firsts):
        return LiveFigure("Prefill", None, "The time from leaving the queue to the first token.")
    steps = series[: firsts[0] + 1][in_request[: firsts[0] + 1]]
    ms, tokens = float(steps.latency_ms.sum()), int(steps.input_tokens.sum())
    detail = f"To the first token: {tokens:,} new tokens, at {1000 * tokens / ms:,.0f} a second."
    return LiveFigure("Prefill", duration(ms), detail)


def _decode(tokens: Series) -> list[LiveFigure]:
    latency = rate = None
    if len(tokens) and (span_s := tokens.ended_s.max() - tokens.started_s.min()) > 0:
        latency = duration(float(np.median(tokens.token_latencies_ms)))
        rate = f"{tokens.yielded.sum() / span_s:,.1f}"
    return [
        LiveFigure("Decode", latency, "The median time per token, over the time shown."),
        LiveFigure("Tokens/s", rate, "The total of all requests, over the time shown."),
    ]


def _link(series: Series, capacities: Capacities) -> LiveFigure:
    rates = series.averaged().link_bytes_per_s[0]
    shares = {
        f"{source} → {target}": rate / capacities[source, target]
        for (source, target), rate in zip(series.axes.links, rates, strict=True)
        if (source, target) in capacities and np.isfinite(rate)
    }
    return _highest_of("Link", "Share of capacity", shares, percent)


def _highest_load(
    title: str,
    what: str,
    loads: Sequence[NodeLoad],
    read: Callable[[NodeLoad], float | None],
    format_value: Callable[[float], str],
) -> LiveFigure:
    values = {load.node: value for load in loads if (value := read(load)) is not None}
    return _highest_of(title, what, values, format_value)


def _highest_of(
    title: str, what: str, values: dict[str, float], format_value: Callable[[float], str]
) -> LiveFigure:
    lines = [f"{name}: {format_value(value)}" for name, value in values.items()]
    heading = f"{what}; the highest is shown." if values else f"{what}; not measured."
    return LiveFigure(
        title, format_value(max(values.values())) if values else None, "\n".join([heading, *lines])
    )

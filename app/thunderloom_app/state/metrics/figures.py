"""The live figures above the plots. Pure. A figure that is not measured has the value None."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thunderloom.domain.engine_summary import bubble_ratio
from thunderloom.domain.figures import compute_shares, decode_rate, link_shares
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.units import format_bytes
from thunderloom_app.state.formatting import duration, percent
from thunderloom_app.state.metrics.plan_in_view import PlanInView
from thunderloom_app.state.metrics.series import Series


@dataclass(frozen=True)
class LiveFigure:
    title: str
    value: str | None
    detail: str
    whose: str = ""  # the Mac or link that has the value, or a second reading of it


def live_figures(
    history: Series, shown: PlanInView, replica_stats: Sequence[EngineStats]
) -> list[LiveFigure]:
    """Prefill comes from `history`, as it may be out of view. The stats must be the plan's own."""
    loads = [load for stats in replica_stats for load in stats.nodes]
    bubbles, time = bubble_ratio(replica_stats), shown.time
    links = {" ↔ ".join(pair): share for pair, share in link_shares(time).items()} if time else {}
    figures = [
        _prefill(history, shown.steps.request[-1]),
        *_decode(shown),
        _highest(
            "Compute", "Share of each token's time", compute_shares(time) if time else {}, percent
        ),
        _highest(
            "Memory", "Allocated by MLX", {x.node: x.memory_bytes for x in loads}, format_bytes
        ),
        _highest("Link", "Share of each token's time", links, percent),
        LiveFigure(
            "Bubbles",
            None if bubbles is None else f"{bubbles:.0%}",
            "Share of the Macs' time not spent computing while requests were running.",
        ),
    ]
    if any(stats.drafted_tokens for stats in replica_stats):
        figures.append(_drafts(shown.steps.steady_tokens, replica_stats))
    if any(stage.members[1:] for stage in shown.plan.stages):
        times_ms = {load.node: load.all_reduce_ms for load in loads if load.all_reduce_ms}
        figure = _highest("All-reduce", "Time on the links for each", times_ms, duration)
        figures.append(LiveFigure(figure.title, figure.value, figure.detail, "each"))
    return figures


def _drafts(tokens: Series, replica_stats: Sequence[EngineStats]) -> LiveFigure:
    drafted = sum(stats.drafted_tokens for stats in replica_stats)
    accepted = sum(stats.accepted_tokens for stats in replica_stats)
    detail = f"Draft tokens accepted since the model started: {accepted:,} of {drafted:,}."
    each = f"{tokens.yielded.mean():.1f} tokens a step" if len(tokens) else ""
    return LiveFigure("Drafts", percent(accepted / drafted), detail, each)


def _prefill(series: Series, request: float) -> LiveFigure:
    in_request = series.request == request
    firsts = np.flatnonzero(in_request & (series.token_index == 0))
    if not len(firsts):
        return LiveFigure("Prefill", None, "The time from leaving the queue to the first token.")
    steps = series[: firsts[0] + 1][in_request[: firsts[0] + 1]]
    ms, tokens = float(steps.latency_ms.sum()), int(steps.input_tokens.sum())
    detail = f"To the first token: {tokens:,} new tokens, at {1000 * tokens / ms:,.0f} a second."
    return LiveFigure("Prefill", duration(ms), detail, f"{tokens:,} tokens")


def _decode(shown: PlanInView) -> list[LiveFigure]:
    time, total = shown.time, shown.tokens.tokens_per_second
    return [
        LiveFigure(
            "Decode",
            duration(time.median_ms) if time else None,
            "The median time per token, of this plan's tokens in view.",
            f"{decode_rate([time.median_ms]):,.1f} tok/s" if time and time.median_ms else "",
        ),
        LiveFigure(
            "Tokens/s",
            f"{total:,.1f}" if total else None,
            "The total of all requests, while at least one of them was decoding.",
            "in all",
        ),
    ]


def _highest(
    title: str, what: str, values: Mapping[str, float], format_value: Callable[[float], str]
) -> LiveFigure:
    if not values:
        return LiveFigure(title, None, f"{what}; not measured.")
    lines = [f"{name}: {format_value(value)}" for name, value in values.items()]
    whose = max(values, key=values.__getitem__)
    detail = "\n".join([f"{what}; the highest is shown.", *lines])
    return LiveFigure(title, format_value(values[whose]), detail, whose)

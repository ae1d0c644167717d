"""The plot of each token's latency, as a bar stacked by Mac."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import isnan
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom_app.state.formatting import UNKNOWN, duration, join_with_dots
from thunderloom_app.state.metrics.axes import Axes, StageNodes
from thunderloom_app.state.metrics.plan_in_view import PlanInView
from thunderloom_app.state.metrics.series import (
    ALL_REDUCE,
    COMPUTE,
    PEER_WAIT,
    TRANSFER,
    WAIT,
    Floats,
    Series,
)
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import ElidedLabel, plain_tooltip
from thunderloom_app.views.controls.layouts import column, row
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.plots.chart import Chart
from thunderloom_app.views.plots.legend import Legend, LegendEntry
from thunderloom_app.views.plots.shapes import BarSeries, ReferenceLine
from thunderloom_app.views.theme.colours import blend, colours, faded
from thunderloom_app.views.theme.painting import RIGHT

_MAX_BARS = 1000  # over all bands, which keeps a frame to a few milliseconds
_MAX_COLUMNS = 160
_SEPARATE_BARS = 28

_SAMPLED = (
    "Every step's time is measured. Where Macs share layers, it is divided between their compute, "
    "their waiting and the links as in the latest timed step, which comes every few seconds."
)


class _Band(NamedTuple):
    """One layer of the stack. A tensor stage's Macs are side by side, each with its own height."""

    heights: Floats
    bars: list[tuple[Floats, QColor]]

    @classmethod
    def plain(cls, heights: Floats, colour: QColor) -> "_Band":
        return cls(heights, [(heights, colour)])


class LatencyPlot(QWidget):
    mode_changed = Signal()

    def __init__(self, colour_of: Callable[[str], QColor]) -> None:
        super().__init__()
        self.chart = Chart("Token latency")
        self.legend = Legend()
        self.summary = ElidedLabel(style="small", tone="muted", align=RIGHT)
        self.bars: list[BarSeries] = []
        self._title = Button("Token latency", kind="quiet", style="caption").with_menu(
            self.populate_menu
        )
        self._colour_of = colour_of
        self._nodes: Sequence[str] = ()
        self._only_node: str | None = None  # show this Mac's compute, transfer and wait instead
        heading = row(self._title, self.summary, gap=4, grow=self.summary)
        legend = column(self.legend, margins=(6, 0, 0, 0))
        self.setLayout(column(heading, self.chart, legend, gap=0, grow=self.chart))

    def populate_menu(self, menu: QMenu) -> None:
        for node in (None, *self._nodes):
            text = f"Compute, Links and Wait on {node}" if node else "Stacked by Mac"
            add_item(menu, text, partial(self._choose, node), checked=node == self._only_node)

    def draw(self, series: Series, times_s: tuple[float, float]) -> None:
        self._nodes = series.axes.nodes
        self._only_node = self._only_node if self._only_node in self._nodes else None
        tokens = series.steady_tokens
        groups = _groups(series)
        is_sampled = any(group[1:] for group in groups)
        title = f"Time on {self._only_node}" if self._only_node else "Token latency"
        self._title.set_caption(f"{title}, split by timed steps" if is_sampled else title)
        self._title.setToolTip(plain_tooltip(_SAMPLED * is_sampled))
        columns = min(_MAX_COLUMNS, _MAX_BARS // (sum(map(len, groups)) + 2))
        if (widest := max(map(len, groups), default=1)) > 1:  # thin slices would blur
            columns = min(columns, _MAX_COLUMNS // (2 * widest))
        bars = series.tokens.downsampled(times_s[1] - times_s[0], columns).per_token
        bands = (
            self._node_bands(bars, self._only_node)
            if self._only_node
            else self._bands(bars, groups)
        )
        self.bars = list(_stack(bars, bands))

        latencies_ms = tokens.token_latencies_ms
        levels = list(np.percentile(latencies_ms, [50, 95])) if len(tokens) else []
        lines = [ReferenceLine(level, faded(colours().text, 0.55)) for level in levels]
        # One stall must not flatten all the other tokens.
        highest = min(float(latencies_ms.max()), 1.5 * levels[1]) if levels else 1.0
        self.chart.present(
            [*self.bars, *lines], times_s, highest or 1.0, lambda ms: f"{ms:,.10g} ms"
        )

    def update_legend(
        self, shown: PlanInView, hovered: Series | None, has_draft_model: bool
    ) -> None:
        """Show the timings of the token under the crosshair, or the mean of the plan's in view."""
        tokens = shown.tokens if hovered is None else hovered
        if hovered is not None:
            self.summary.setText(_step_title(hovered))
        elif len(tokens):
            p50, p95 = np.percentile(tokens.token_latencies_ms, [50, 95])
            self.summary.setText(f"p50 {duration(p50)} · p95 {duration(p95)}")
        else:
            self.summary.setText("")
        mean = tokens.averaged().per_token
        self.legend.present(
            self._entries(mean, _groups(tokens), has_draft_model) if len(mean) else []
        )

    def _choose(self, node: str | None) -> None:
        self._only_node = node
        self.mode_changed.emit()

    def _bands(self, bars: Series, groups: Sequence[StageNodes]) -> list[_Band]:
        bands = []
        for group in groups:
            working = bars.stages_ms[:, bars.axes.groups.index(group), COMPUTE]
            own = np.minimum(bars.timings_ms[:, bars.axes.columns_of(group), COMPUTE].T, working)
            bands.append(_Band(working, list(zip(own, map(self._colour_of, group), strict=True))))
        links = _Band.plain(bars.stages_ms[..., TRANSFER].sum(axis=1), _link_colour())
        return [*bands, links, _Band.plain(_rest_ms(bars), _grey())]

    def _node_bands(self, bars: Series, node: str) -> list[_Band]:
        parts = _parts(bars.timings_ms[:, self._nodes.index(node)])
        return list(map(_Band.plain, parts, self._part_colours(node).values()))

    def _part_colours(self, node: str) -> dict[str, QColor]:
        return {"Compute": self._colour_of(node), "Links": _link_colour(), "Wait": _grey()}

    def _entries(
        self, mean: Series, groups: Sequence[StageNodes], has_draft_model: bool
    ) -> list[LegendEntry]:
        parts_ms = dict(zip(mean.axes.nodes, np.transpose(_parts(mean.timings_ms[0])), strict=True))
        if node := self._only_node:
            named = zip(self._part_colours(node).items(), parts_ms[node], strict=True)
            return [
                LegendEntry(colour, name, (UNKNOWN if isnan(ms) else duration(ms),))
                for (name, colour), ms in named
            ]
        entries = [
            LegendEntry(self._colour_of(node), node, _value_texts(*parts_ms[node]))
            for node in dict.fromkeys(node for group in groups for node in group)
        ]
        if entries[1:]:
            links_ms = float(mean.stages_ms[0, :, TRANSFER].sum())
            entries.append(LegendEntry(_link_colour(), "Links", (duration(links_ms),)))
        rest = "Draft model, other" if has_draft_model else "Other"
        return [*entries, LegendEntry(_grey(), rest, (duration(_rest_ms(mean)[0]),))]


def _parts(timings_ms: Floats) -> list[Floats]:
    """A Mac's compute, its time on the links, and its wait for others."""
    return [
        timings_ms[..., COMPUTE],
        timings_ms[..., TRANSFER] + timings_ms[..., ALL_REDUCE],
        timings_ms[..., WAIT] + timings_ms[..., PEER_WAIT],
    ]


def _stack(bars: Series, bands: Sequence[_Band]) -> Iterator[BarSeries]:
    """The gap above a Mac's bar, within its stage's band, is its wait for the others."""
    drawn_s = (bars.ended_s - bars.started_s) * (0.8 if len(bars) < _SEPARATE_BARS else 1)
    floor = np.zeros(len(bars))
    for band in bands:
        each_s = drawn_s / len(band.bars)
        for place, (heights, colour) in enumerate(band.bars):
            left = bars.ended_s - drawn_s + place * each_s
            yield BarSeries(left, left + each_s, floor, floor + np.fmax(heights, 0), colour)
        floor = floor + np.fmax(band.heights, 0)


def _groups(series: Series) -> list[StageNodes]:
    """Return each stage's Macs, for the replicas that ran these steps."""
    return list(dict.fromkeys(g for replica in series.replicas for g in Axes.groups_of(replica)))


def _rest_ms(bars: Series) -> Floats:
    rest_ms: Floats = bars.latency_ms - bars.stages_ms.sum(axis=(1, 2))
    return rest_ms.clip(min=0)


def _step_title(step: Series) -> str:
    index, count, each = step.token_index[0], step.yielded[0], step.per_token.latency_ms[0]
    if count > 1:
        return join_with_dots(
            f"Tokens {index + 1:,.0f}–{index + count:,.0f}", f"{duration(each)} each"
        )
    return join_with_dots("Prefill" if isnan(index) else f"Token {index + 1:,.0f}", duration(each))


def _value_texts(compute_ms: float, links_ms: float, wait_ms: float) -> tuple[str, ...]:
    if isnan(compute_ms):
        return (UNKNOWN,)
    compute, links, wait = map(duration, (compute_ms, links_ms, wait_ms))
    whole = f"compute {compute} · links {links} · wait {wait}"
    brief = f"compute {compute} · wait {wait}"
    return whole, whole.replace(" ms ", " "), brief, compute


def _link_colour() -> QColor:
    return blend(colours().window, colours().text, 0.6)


def _grey() -> QColor:
    return blend(colours().window, colours().text, 0.2)

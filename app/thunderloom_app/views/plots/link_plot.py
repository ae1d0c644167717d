"""The plot of each link: its share of each token's time, or its traffic in each direction."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import isnan, nan
from typing import Literal

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QColor, QPen
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.figures import Pair
from thunderloom.domain.units import format_rate
from thunderloom_app.state.formatting import UNKNOWN, percent
from thunderloom_app.state.metrics.axes import Capacities, Hop
from thunderloom_app.state.metrics.plan_in_view import PlanInView
from thunderloom_app.state.metrics.series import Series
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import ElidedLabel
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.plots.chart import Chart
from thunderloom_app.views.plots.legend import Legend, LegendEntry
from thunderloom_app.views.plots.shapes import StepLine

_MAX_STEPS = 400  # over all links

_Mode = Literal["time", "capacity", "rate"]
_MODES: dict[_Mode, str] = {
    "time": "Share of Each Token's Time",
    "capacity": "Share of Measured Capacity",
    "rate": "Rate",
}


class LinkPlot(QWidget):
    mode_changed = Signal()

    def __init__(self, colour_of: Callable[[str], QColor]) -> None:
        super().__init__()
        self.chart = Chart("Link utilisation")
        self.legend = Legend()
        self.curves: list[StepLine] = []
        self._note = ElidedLabel(style="small", tone="muted")
        self._title = Button("Link utilisation", kind="quiet", style="caption")
        self._title.with_menu(self.populate_menu)
        self._colour_of = colour_of
        self._mode: _Mode = "time"
        heading = row(self._title, STRETCH, self._note, gap=4)
        legend = column(self.legend, margins=(6, 0, 0, 0))
        self.setLayout(column(heading, self.chart, legend, gap=0, grow=self.chart))

    def populate_menu(self, menu: QMenu) -> None:
        for mode, text in _MODES.items():
            add_item(menu, text, partial(self._choose, mode), checked=mode == self._mode)

    def draw(self, series: Series, times_s: tuple[float, float], capacities: Capacities) -> None:
        links = _used_links(series)
        rows = series.downsampled(times_s[1] - times_s[0], _MAX_STEPS // max(2, len(links)))
        if self._mode == "time":
            self._note.setText("" if links or not len(series) else "No link is in use")
            self._draw_time(rows, times_s)
            return
        measured = all(link in capacities for link in links)
        as_share = self._mode == "capacity" and measured
        self._title.set_caption("Link utilisation" if as_share else "Link rate")
        note = "" if measured else "Capacity unknown"
        self._note.setText(note if links or not len(series) else "No link is in use")
        rates, self.curves = rows.link_bytes_per_s, []
        for link, place in links.items():
            # Rates are plotted in bits per second, so that the ticks are round in that unit.
            values = rates[:, place] * (1 / capacities[link] if as_share else 8)
            known = np.isfinite(values) & (rows.ended_s > times_s[0])
            steps = rows.started_s[known], rows.ended_s[known], values[known]
            self.curves.append(StepLine(*steps, self._pen(link, list(links))))
        highest = max((float(curve.values.max(initial=0)) for curve in self.curves), default=0)
        tick = _share_tick if as_share else _rate_tick
        self.chart.present(self.curves, times_s, highest or 1.0, tick)

    def update_legend(
        self, shown: PlanInView, hovered: Series | None, capacities: Capacities
    ) -> None:
        mean = (hovered or shown.tokens or shown.steps).averaged()
        links = _used_links(hovered or shown.steps)
        rates = {link: float(mean.link_bytes_per_s[0, place]) for link, place in links.items()}
        if self._mode == "time":
            entries = [
                LegendEntry(
                    self._colour_of(pair[0]), " ↔ ".join(pair), _time_texts(pair, share[0], rates)
                )
                for pair, share in mean.link_shares.items()
            ]
        else:
            entries = [
                LegendEntry(
                    self._colour_of(link[0]),
                    " → ".join(link),
                    _value_texts(rate, capacities.get(link)),
                )
                for link, rate in rates.items()
            ]
        self.legend.present(entries)

    def _draw_time(self, rows: Series, times_s: tuple[float, float]) -> None:
        self._title.set_caption("Time on each link")
        shares, self.curves = rows.link_shares, []
        for pair, values in shares.items():
            known = np.isfinite(values) & (rows.ended_s > times_s[0])
            steps = rows.started_s[known], rows.ended_s[known], values[known]
            self.curves.append(StepLine(*steps, self._pen(pair, list(shares))))
        highest = max((float(curve.values.max(initial=0)) for curve in self.curves), default=0)
        self.chart.present(self.curves, times_s, highest or 1.0, _share_tick)

    def _choose(self, mode: _Mode) -> None:
        self._mode = mode
        self.mode_changed.emit()

    def _pen(self, link: Hop, links: Sequence[Hop]) -> QPen:
        """A link has its first Mac's colour, and is dashed if it is that Mac's second link."""
        source = link[0]
        is_second = any(earlier == source for earlier, _ in links[: links.index(link)])
        style = Qt.PenStyle.DashLine if is_second else Qt.PenStyle.SolidLine
        width = 1.5 if len(links) <= 4 else 1  # Qt draws a one-pixel line much faster
        pen = QPen(self._colour_of(source), width, style)
        pen.setCosmetic(True)
        return pen


def _used_links(series: Series) -> dict[Hop, int]:
    """Map each link that had traffic to its column in the series."""
    places = np.flatnonzero(np.isfinite(series.link_bytes).any(axis=0)).tolist()
    return {series.axes.links[place]: place for place in places}


def _time_texts(pair: Pair, share: float, rates: Mapping[Hop, float]) -> tuple[str, ...]:
    there, back = (rates.get(link, nan) for link in (pair, (pair[1], pair[0])))
    if isnan(share) or isnan(there + back):
        return (UNKNOWN if isnan(share) else percent(share),)
    time, both = percent(share), f"{format_rate(there)} there, {format_rate(back)} back"
    return (
        f"{time} of each token · {both}",
        f"{time} · {both}",
        f"{time} · {format_rate(there + back)}",
        time,
    )


def _value_texts(bytes_per_s: float, capacity: float | None) -> tuple[str, ...]:
    if isnan(bytes_per_s):
        return (UNKNOWN,)
    rate = format_rate(bytes_per_s)
    if capacity is None:
        return f"{rate} · capacity unknown", rate
    share = percent(bytes_per_s / capacity)
    return f"{rate} · {share} of {format_rate(capacity)}", f"{rate} · {share}", share


def _share_tick(fraction: float) -> str:
    return f"{np.format_float_positional(fraction * 100, 3, fractional=False, trim='-')}%"


def _rate_tick(bits_per_s: float) -> str:
    return format_rate(bits_per_s / 8).replace("bit", "b")

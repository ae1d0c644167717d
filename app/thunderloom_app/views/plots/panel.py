"""The latency and link plots on one time axis, under a sentence that names the bottleneck."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PySide6.QtCore import QEvent
from PySide6.QtGui import QColor, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom.domain.engine_summary import describe_engine_stats
from thunderloom.domain.plan import describe_plan
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.state.metrics.figures import live_figures
from thunderloom_app.state.metrics.live_metrics import LiveMetrics
from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.state.metrics.plan_advice import PlanAdviser
from thunderloom_app.state.metrics.plan_in_view import PlanInView
from thunderloom_app.state.metrics.series import Series
from thunderloom_app.state.metrics.timeline import SampleTimeline
from thunderloom_app.state.throttle import Throttle
from thunderloom_app.views.commands import Command, Commands, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask_save_path, show_problems
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.label import ElidedLabel, plain_tooltip
from thunderloom_app.views.controls.layouts import as_widget, column, row
from thunderloom_app.views.plots.chart import MIN_SPAN_S
from thunderloom_app.views.plots.latency_plot import LatencyPlot
from thunderloom_app.views.plots.link_plot import LinkPlot
from thunderloom_app.views.plots.metric_strip import MetricStrip
from thunderloom_app.views.theme.colours import mac_colour

_MAX_SPAN_S = 30.0
_TEXT_REFRESH_MS = 300  # numbers that change faster cannot be read
_MAX_ROWS = 1000
_TRAILING_EVENT_S = 10.0  # an event this soon after the last sample stays in view with it
_ROOMY_PX = 250  # a shorter panel has legends of two lines
_TOOLS = Command.WHOLE_HISTORY, Command.PAUSE_PLOTS, Command.EXPORT_METRICS


class PlotsPanel(QWidget):
    """Scrolls with the latest reply, until the user pauses it or pans a plot."""

    def __init__(
        self, metrics: LiveMetrics, adviser: PlanAdviser, agent: AgentState, commands: Commands
    ) -> None:
        super().__init__()
        self._metrics = metrics
        self._adviser = adviser
        self._agent = agent
        self._commands = commands
        self._pause = commands[Command.PAUSE_PLOTS]
        self._timeline: SampleTimeline | None = None
        self._series: Series | None = None  # not updated while paused
        self._times_s = (0.0, 1.0)
        self._hovered_s: float | None = None
        self._shown: PlanInView | None = None
        self._text_refresh = Throttle(self, _TEXT_REFRESH_MS, self._refresh_text)
        self.sentence = ElidedLabel()
        self.caption = ElidedLabel(style="small", tone="muted")
        self.advice = Button.from_action(
            commands[Command.FOLLOW_ADVICE], "Follow Advice", style="small"
        )
        self.figures = MetricStrip()
        self.latency = LatencyPlot(self._colour_of)
        self.links = LinkPlot(self._colour_of)
        self._empty = EmptyState("chart")

        tools = (Button.from_action(commands[command]) for command in _TOOLS)
        sentence = row(6, self.sentence, self.advice, gap=0, grow=self.sentence)
        heading = column(
            sentence, row(6, self.caption, gap=0, grow=self.caption), self.figures, gap=0
        )
        plots = row(gap=14, margins=(0, 0, 6, 0))
        for plot in (self.latency, self.links):
            plots.addWidget(plot, 1)
            plot.mode_changed.connect(self._draw)
            plot.chart.hovered.connect(self._hover)
            plot.chart.panned.connect(self._pan)
        self._plots = as_widget(column(heading, plots, gap=0, margins=(10, 0, 10, 6), grow=plots))
        self._pages = QStackedWidget()
        self._pages.addWidget(self._empty)
        self._pages.addWidget(self._plots)
        self.setLayout(column(self._pages))
        self.tools = as_widget(row(*tools, gap=0))

        commands.bind(
            {
                Command.EXPORT_METRICS: self._ask_export_path,
                Command.WHOLE_HISTORY: self._show_whole_history,
                Command.FOLLOW_ADVICE: adviser.accept,
            }
        )
        commands.bind_menus(
            {
                Submenu.LATENCY_PLOT: self.latency.populate_menu,
                Submenu.LINK_PLOT: self.links.populate_menu,
            }
        )
        self._pause.toggled.connect(self._refresh)
        metrics.changed.connect(self._refresh)
        adviser.changed.connect(self._show_advice)
        self._refresh()
        self._show_advice()

    def showEvent(self, _: QShowEvent) -> None:
        self._draw()

    def resizeEvent(self, _: QResizeEvent) -> None:
        self._draw()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.PaletteChange:
            self._draw()
            self._refresh_legends()

    def _colour_of(self, node: str) -> QColor:
        return mac_colour(self._agent.status, node)

    def _refresh(self) -> None:
        timeline = self._metrics.timeline
        if timeline is not self._timeline:
            self._timeline, self._series, self._shown = timeline, None, None
            self._pause.setChecked(False)
            self.sentence.setText("")
        has_samples = timeline is not None and len(timeline.series) > 0
        self._pages.setCurrentWidget(self._plots if has_samples else self._empty)
        self._commands.enable(dict.fromkeys(_TOOLS, has_samples))
        if timeline is None:
            model = model_title(self._metrics.model) if self._metrics.model else "a model"
            detail = f"Once {model} runs, see what each token and link costs."
            self._empty.set_message("Live plots", detail)
        elif not has_samples:
            problems = self._metrics.problems
            detail = str(problems[0]) if problems else "Send a message to see where its time goes."
            self._empty.set_message("No measurements yet", detail)
        elif not self._pause.isChecked():
            self._series = timeline.series
            self._times_s = _latest_span(timeline.series, self._metrics.events)
            self._draw()
        else:
            self._text_refresh.request()

    def _show_advice(self) -> None:
        advice = self._adviser.advice
        self._commands.enable({Command.FOLLOW_ADVICE: advice is not None})
        self.advice.setVisible(advice is not None)
        if advice:
            self.advice.set_caption(advice.action)
            self.advice.setToolTip(plain_tooltip(advice.detail))
        self._draw()

    def _show_whole_history(self) -> None:
        if timeline := self._metrics.timeline:
            self._series = series = timeline.series
            first_s = float(series.started_s.min())
            last_s = max([series.ended_s.max(), *(mark.time_s for mark in self._metrics.events)])
            self._pan(*_padded(first_s, float(last_s)))

    def _pan(self, first_s: float, last_s: float) -> None:
        self._pause.setChecked(True)
        self._times_s = first_s, last_s
        self._draw()

    def _hover(self, time_s: float | None) -> None:
        self._hovered_s = time_s
        self.latency.chart.show_crosshair(time_s)
        self.links.chart.show_crosshair(time_s)
        self._refresh_legends()

    def _draw(self) -> None:
        timeline, (first_s, last_s) = self._timeline, self._times_s
        if timeline is None or self._series is None or not self.isVisible():
            return
        series = self._series.between(first_s, last_s)
        marks = [*timeline.marks, *self._metrics.events]
        for plot in (self.latency, self.links):
            plot.legend.reserve(len(series.axes.nodes) + 2 if self.height() > _ROOMY_PX else 2)
            plot.chart.show_marks(marks)
        self.latency.draw(series, self._times_s)
        self.links.draw(series, self._times_s, self._metrics.capacities)
        if self.sentence.text():
            self._text_refresh.request()
        else:
            self._refresh_text()

    def _refresh_text(self) -> None:
        if (timeline := self._timeline) is None or self._series is None:
            return
        metrics, advice = self._metrics, self._adviser.advice
        self._shown = shown = PlanInView.of(timeline, self._series.between(*self._times_s))
        is_current = shown.plan == timeline.plan
        sentence = shown.headline(timeline.has_draft_model)
        self.sentence.setText(f"{sentence} {advice}" if advice and is_current else sentence)
        tallies = metrics.tallies if is_current else ()
        state = (
            describe_engine_stats(tallies, with_bubbles=False)
            if metrics.is_running
            else ["stopped"]
        )
        self.caption.setText(
            join_with_dots(
                model_title(metrics.model or ""),
                f"layers {describe_plan(shown.plan)}",
                *(state if is_current else ["an earlier plan"]),
                "the figures leave out other plans in view" * shown.has_others,
            )
        )
        if len(shown.steps):
            self.figures.show_figures(live_figures(timeline.series, shown, tallies))
        self._refresh_legends()

    def _refresh_legends(self) -> None:
        if self._timeline and self._series is not None and self._shown:
            hovered = None if self._hovered_s is None else self._series.at(self._hovered_s) or None
            self.latency.update_legend(self._shown, hovered, self._timeline.has_draft_model)
            self.links.update_legend(self._shown, hovered, self._metrics.capacities)

    def _ask_export_path(self) -> None:
        export = partial(self._metrics.export, failed=partial(show_problems, self))
        kinds = {"csv": "Comma-separated values", "json": "Perfetto trace"}
        ask_save_path(self, "Measurements", kinds, export)


def _latest_span(series: Series, events: Sequence[PlotMark]) -> tuple[float, float]:
    """Return the time range of the latest replies, or of their end, and of events just after.

    Once decode starts, prefill is left out, since its duration would dwarf the tokens.
    """
    replies = series.current_requests
    reply = replies[-_MAX_ROWS * len(np.unique(replies.request)) :]
    tokens = reply.tokens
    first_s = float(tokens.ended_s[0] if len(tokens) > 2 else reply.started_s[0])
    last_s = float(reply.ended_s[-1])
    last_s = max([last_s, *(m.time_s for m in events if m.time_s < last_s + _TRAILING_EVENT_S)])
    return _padded(max(first_s, last_s - _MAX_SPAN_S), last_s)


def _padded(first_s: float, last_s: float) -> tuple[float, float]:
    return first_s, first_s + 1.02 * max(last_s - first_s, MIN_SPAN_S)

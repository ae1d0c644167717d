"""The sample timeline, the bottleneck sentence and the CSV export."""

import csv
import io

import numpy as np
import pytest

from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.metrics import MAX_SAMPLES, LinkBytes, NodeTiming, StepSample
from thunderloom.domain.plan import Plan
from thunderloom_app.state.metrics.marks import PlotMark, event_marks
from thunderloom_app.state.metrics.timeline import SampleTimeline
from thunderloom_app.state.metrics.timeline_report import as_csv, bottleneck


def sample(index, compute_ms, latency_ms=100, request="r", ended_s=None, links=()):
    return StepSample(
        request_id=request,
        token_index=index,
        tokens=1,
        ended_s=ended_s or 1000 + (index + 1) * latency_ms / 1000,
        latency_ms=latency_ms,
        nodes=[
            NodeTiming(node=node, compute_ms=ms, transfer_ms=1, wait_ms=latency_ms - ms - 1)
            for node, ms in compute_ms.items()
        ],
        links=[LinkBytes(source=source, target=target, bytes=1000) for source, target in links],
    )


def timeline_of(plan, samples):
    return extend(SampleTimeline(Plan.parse(plan)), plan, samples)


def extend(timeline, plan, samples, epoch=1):
    """Add samples under `plan`, as if its last replica had run them."""
    timeline.plan = Plan.parse(plan)
    origin = {"replica": timeline.replicas[-1], "epoch": epoch}
    timeline.extend([item.model_copy(update=origin) for item in samples])
    return timeline


@pytest.mark.parametrize(
    ("plan", "compute_ms", "sentence"),
    [
        ("a:0-9,b:10-29", {"a": 30, "b": 60}, "b takes 60% of each token."),
        ("a:0-14,b:15-29", {"a": 60, "b": 30}, "a takes 60% of each token; b is 2.0× as fast"),
        (
            "a:0-14,b:15-29",
            {"a": 30, "b": 60},
            "b takes 60% of each token, including the output head;",
        ),
        (
            "a+b:0-29",
            {"a": 80, "b": 90},
            "a + b take 90% of each token, including their all-reduces",
        ),
        ("a:0-14,b:15-29", {"a": 10, "b": 20}, "Links and scheduling take 70% of each token"),
        ("a:0-29;b:0-29", {"b": 95}, "b takes 95% of each token."),
    ],
)
def test_the_bottleneck_is_named(plan, compute_ms, sentence):
    timeline = timeline_of(plan, (sample(index, compute_ms) for index in range(5)))
    assert bottleneck(timeline, timeline.series).startswith(sentence)


def test_overlapping_requests_add_up_on_a_link():
    samples = [
        sample(index, {}, request=request, ended_s=10 + index / 10 + lag_s, links=[("a", "b")])
        for index in range(10)
        for request, lag_s in (("one", 0), ("two", 0.05))
    ]
    timeline = timeline_of("a:0-14,b:15-29", samples)
    rates = timeline.series[1:].averaged().link_bytes_per_s[0]
    assert rates[timeline.series.axes.links.index(("a", "b"))] == pytest.approx(20_000)
    assert np.isnan(rates[timeline.series.axes.links.index(("b", "a"))])
    assert [mark.label for mark in timeline.marks] == ["Prefill", "First token"] * 2


def test_overlapping_requests_are_drawn_side_by_side_and_not_blamed_on_links():
    samples = [
        sample(index, {"a": 20, "b": 20}, request=request, ended_s=10 + index / 10 + lag_s)
        for index in range(5)
        for request, lag_s in (("one", 0), ("two", 0.0001), ("three", 0.05))
    ]
    timeline = timeline_of("a:0-14,b:15-29", samples)
    bars = timeline.series.downsampled(span_s=1, columns=160)
    assert len(bars) == 10
    assert (bars.started_s[1:] >= bars.ended_s[:-1]).all()
    assert np.allclose(bars.latency_ms, 100)
    assert bottleneck(timeline, timeline.series).startswith("Other requests and links take 60%")


def test_a_step_that_gives_several_tokens_divides_its_time_among_them():
    speculative = sample(2, {"a": 80}, ended_s=1000.3).model_copy(update={"yielded": 4})
    series = timeline_of("a:0-29", [sample(1, {"a": 80}), speculative]).series
    assert series.token_latencies_ms.tolist() == [100, 25, 25, 25, 25]
    mean = series.averaged().per_token
    assert (mean.latency_ms[0], mean.timings_ms[0, 0, 0]) == (40, 32)


def test_a_long_run_is_bounded_and_downsampled_without_changing_its_mean():
    timeline = timeline_of("gone:0-29", [sample(0, {"gone": 4}, request="old")])
    step = sample(1, {"a": 4}, latency_ms=5)
    for first in range(0, MAX_SAMPLES + 6000, 1500):
        times_s = (1001 + index / 200 for index in range(first, first + 1500))
        extend(timeline, "a:0-29", (step.model_copy(update={"ended_s": at}) for at in times_s))
    series = timeline.series
    assert series.axes.nodes == ("a",)
    thin = series.downsampled(span_s=60, columns=160)
    assert len(series) == MAX_SAMPLES
    assert 80 <= len(thin) <= 161
    assert np.allclose(thin.latency_ms, 5)


def test_the_export_leaves_unknowns_empty_and_cannot_hold_a_formula():
    timeline = timeline_of("=cmd():0-14,b:15-29", [sample(0, {"b": 50}, links=[("b", "=cmd()")])])
    (row,) = csv.DictReader(io.StringIO(as_csv(timeline.series, {}, [])))
    assert not any(heading.startswith("=") for heading in row)
    assert row["'=cmd() compute_ms"] == ""
    assert float(row["b to =cmd() bytes_per_s"]) == pytest.approx(10_000)
    assert row["b to =cmd() share_of_capacity"] == ""
    assert row["replica"] == "'=cmd():0-14,b:15-29"


def changing_history():
    """A pipeline of a and b, which then changes to a tensor-parallel group of c and a."""
    steps = (sample(n, {"a": 10, "b": 80}, links=[("a", "b")]) for n in range(4))
    timeline = timeline_of("a:0-14,b:15-29", steps)
    before = timeline.series
    late = sample(4, {"a": 60, "c": 70}, latency_ms=5000, ended_s=1005.4)
    rest = (sample(n, {"a": 60, "c": 70}, ended_s=1005 + n / 10) for n in range(5, 8))
    return extend(timeline, "c+a:0-29", [late, *rest], epoch=2), before


def test_one_history_spans_changes_of_plan_and_of_macs():
    timeline, before = changing_history()
    series, axes = timeline.series, timeline.series.axes
    assert series.token_index.tolist() == list(range(8))
    assert axes.groups == (("a",), ("b",), ("c", "a"))
    assert series.stages_ms[:, :, 0].tolist() == [[10, 80, 0]] * 4 + [[0, 0, 70]] * 4
    assert np.isnan(series.timings_ms[4:, axes.nodes.index("b")]).all()
    assert series.link_bytes[:4, axes.links.index(("a", "b"))].tolist() == [1000] * 4
    assert series.steady_tokens.latency_ms.max() == 100, "the pause is no token's latency"
    assert not series.at(1003), "and nothing is drawn in it"
    assert (len(before), before.axes.nodes) == (4, ("a", "b")), "a paused plot holds still"
    assert [mark.label for mark in timeline.marks] == ["Prefill", "First token"]


def test_the_bottleneck_is_that_of_the_current_plan():
    timeline, before = changing_history()
    assert bottleneck(timeline, timeline.series).startswith("c + a take 70% of each token")
    assert bottleneck(timeline, before) is None
    timeline.plan = Plan.parse("a:0-19,b:20-29")
    assert bottleneck(timeline, timeline.series) is None


def test_events_of_the_deployment_and_its_macs_are_exported_in_time_order():
    events = [
        ActivityEvent(
            time_s=1000.45, title="=b went offline", cause="No cable.", fix="Plug.", node="b"
        ),
        ActivityEvent(time_s=1001, title="Stopped", deployment="another", node="b"),
        ActivityEvent(time_s=1002, title="z was paired", node="z"),
        ActivityEvent(time_s=1009, title="Recovered", deployment="d"),
    ]
    marks = event_marks(events, "d", {"a", "b"})
    assert marks[1:] == [PlotMark(1009, "Recovered", level="info")]
    rows = list(csv.DictReader(io.StringIO(as_csv(changing_history()[0].series, {}, marks))))
    order = [row["event"] or row["token_index"] for row in rows]
    assert order == [*"0123", "'=b went offline", *"4567", "Recovered"]
    assert rows[4]["event_detail"] == "No cable. Plug."

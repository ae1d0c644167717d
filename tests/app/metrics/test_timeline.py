"""The sample timeline, the bottleneck sentence and the CSV export."""

import csv
import io

import numpy as np
import pytest

from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.figures import token_time
from thunderloom.domain.metrics import MAX_SAMPLES, LinkBytes, NodeTiming, StepSample
from thunderloom.domain.plan import Plan
from thunderloom_app.state.metrics.csv_export import as_csv
from thunderloom_app.state.metrics.marks import PlotMark, event_marks
from thunderloom_app.state.metrics.plan_in_view import PlanInView
from thunderloom_app.state.metrics.timeline import SampleTimeline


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
        links=[
            LinkBytes(source=source, target=target, bytes=1000, ms=1) for source, target in links
        ],
    )


def tensor_sample(index, a_ms, b_ms, link_ms, request="r"):
    """Both Macs share every layer, so the faster waits for the other."""
    stage_ms = max(a_ms, b_ms) + link_ms
    nodes = [
        NodeTiming(
            node=node,
            compute_ms=ms,
            transfer_ms=0,
            wait_ms=0,
            all_reduce_ms=link_ms,
            peer_wait_ms=stage_ms - link_ms - ms,
        )
        for node, ms in (("a", a_ms), ("b", b_ms))
    ]
    links = [LinkBytes(source=x, target=y, bytes=1000, ms=link_ms / 2) for x, y in ("ab", "ba")]
    return sample(index, {}, stage_ms, request).model_copy(update={"nodes": nodes, "links": links})


def bottleneck(timeline, series):
    return PlanInView.of(timeline, series).headline(has_draft_model=False)


def timeline_of(plan, samples):
    return extend(SampleTimeline(Plan.parse(plan)), plan, samples)


def extend(timeline, plan, samples, epoch=1):
    """Add samples under `plan`, as if its last replica had run them."""
    timeline.plan = Plan.parse(plan)
    origin = {"replica": str(timeline.plan.replicas[-1]), "epoch": epoch}
    timeline.extend([item.model_copy(update=origin) for item in samples])
    return timeline


@pytest.mark.parametrize(
    ("plan", "compute_ms", "sentence"),
    [
        ("a:0-9,b:10-29", {"a": 30, "b": 60}, "b computes for 60% of each token."),
        (
            "a:0-14,b:15-29",
            {"a": 60, "b": 30},
            "a computes for 60% of each token; b is 2.0× as fast",
        ),
        (
            "a:0-14,b:15-29",
            {"a": 30, "b": 60},
            "b computes for 60% of each token, including the output head;",
        ),
        ("a:0-14,b:15-29", {"a": 10, "b": 20}, "Scheduling takes 68% of each token"),
        ("a:0-29;b:0-29", {"b": 95}, "Tokens by copy: b 100% at 10.0 tok/s."),
    ],
)
def test_the_bottleneck_is_named(plan, compute_ms, sentence):
    timeline = timeline_of(plan, (sample(index, compute_ms) for index in range(5)))
    assert bottleneck(timeline, timeline.series).startswith(sentence)


@pytest.mark.parametrize(
    ("times_ms", "sentence", "share"),
    [
        ((92, 8, 8), "a computes for 92% of each token, and b waits for 84%.", 0.08),
        ((10, 10, 90), "The link between a and b takes 90% of each token.", 0.9),
    ],
)
def test_a_tensor_stages_time_goes_to_its_slow_member_or_its_link(times_ms, sentence, share):
    timeline = timeline_of("a+b:0-29", (tensor_sample(index, *times_ms) for index in range(5)))
    assert bottleneck(timeline, timeline.series) == sentence
    *_, row = csv.DictReader(io.StringIO(as_csv("m", timeline.series, {}, [])))
    assert (float(row["a compute_ms"]), float(row["b compute_ms"])) == times_ms[:2]
    assert float(row["a and b share_of_time"]) == pytest.approx(share)


def test_the_window_and_status_summarise_the_same_tokens_alike():
    samples = [tensor_sample(index, 16 * index, 8, 32) for index in (1, 2, 4)]
    samples[1] = samples[1].model_copy(update={"yielded": 2})
    shown, reported = timeline_of("a+b:0-29", samples).series.token_time(), token_time(samples)
    assert (shown.median_ms, shown.mean_ms) == (reported.median_ms, reported.mean_ms)
    assert shown.links == reported.links
    for own, other in zip(shown.nodes, reported.nodes, strict=True):
        assert own.model_dump() == pytest.approx(other.model_dump())


def test_each_copy_is_credited_with_its_own_tokens():
    timeline = timeline_of("a:0-29;b:0-29", [sample(n, {"b": 95}) for n in range(4)])
    own = {"replica": "a:0-29", "request_id": "other"}
    timeline.extend([sample(n, {"a": 45}, 50).model_copy(update=own) for n in range(4)])
    expected = "Tokens by copy: a 50% at 20.0 tok/s, b 50% at 10.0 tok/s."
    assert bottleneck(timeline, timeline.series) == expected


def test_the_rate_of_tokens_leaves_out_the_time_between_replies():
    later = [sample(n, {"a": 90}, request="later", ended_s=2000 + n / 10) for n in range(5)]
    series = timeline_of("a:0-29", [*(sample(n, {"a": 90}) for n in range(5)), *later]).series
    assert series.steady_tokens.tokens_per_second == pytest.approx(10)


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
    assert bottleneck(timeline, timeline.series).startswith("Other requests take 58%")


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
    (row,) = csv.DictReader(io.StringIO(as_csv("m", timeline.series, {}, [])))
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


def test_the_figures_are_those_of_one_plan_the_latest_in_view():
    timeline, before = changing_history()
    shown = PlanInView.of(timeline, timeline.series)
    assert (str(shown.plan), len(shown.steps), shown.has_others) == ("c+a:0-29", 4, True)
    assert bottleneck(timeline, timeline.series).startswith("c computes for 70% of each token")
    assert str(PlanInView.of(timeline, before).plan) == "a:0-14,b:15-29"
    assert bottleneck(timeline, before).startswith("b computes for 80% of each token")


def test_the_loss_of_a_mac_has_one_mark_though_two_report_it():
    events = [
        ActivityEvent(time_s=1, level="error", title="Mac lost", deployment="d", node="b"),
        ActivityEvent(time_s=3, level="warning", title="b went offline", cause="Asleep.", node="b"),
    ]
    (mark,) = event_marks(events, {"d"}, {"b"})
    assert (mark.time_s, mark.label, mark.level) == (1, "b went offline", "error")
    assert "Mac lost" in mark.detail


def test_events_of_the_deployment_and_its_macs_are_exported_in_time_order():
    events = [
        ActivityEvent(
            time_s=1000.45, title="=b went offline", cause="No cable.", fix="Plug.", node="b"
        ),
        ActivityEvent(time_s=1001, title="Stopped", deployment="another", node="b"),
        ActivityEvent(time_s=1002, title="z was paired", node="z"),
        ActivityEvent(time_s=1009, title="Recovered", deployment="d"),
    ]
    marks = event_marks(events, {"d"}, {"a", "b"})
    assert marks[1:] == [PlotMark(1009, "Recovered", level="info")]
    rows = list(csv.DictReader(io.StringIO(as_csv("m", changing_history()[0].series, {}, marks))))
    order = [row["event"] or row["token_index"] for row in rows]
    assert order == [*"0123", "'=b went offline", *"4567", "Recovered"]
    assert rows[4]["event_detail"] == "No cable. Plug."

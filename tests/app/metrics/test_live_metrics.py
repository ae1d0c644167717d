"""The live figures, the trace export, the marks on the plots, and plan advice."""

import json
from itertools import combinations, pairwise

import pytest
from PySide6.QtCore import QRectF

from tests.app.metrics.test_timeline import sample, timeline_of
from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.metrics import EngineStats, NodeLoad
from thunderloom.domain.node import Link
from thunderloom.domain.plan import Plan
from thunderloom.domain.speed import NodeSpeed
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes
from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search import best_plans
from thunderloom_app.state.metrics.figures import live_figures
from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.state.metrics.plan_advice import advise
from thunderloom_app.state.metrics.plan_in_view import PlanInView
from thunderloom_app.state.metrics.trace import as_trace
from thunderloom_app.views.plots.mark_layer import MarkLayer


def reply(request="r"):
    chunk = sample(0, {"a": 150, "b": 140}, 300, request, ended_s=999.9)
    tokens = [
        sample(n, {"a": 30 + n, "b": 60}, request=request, links=[("a", "b")]) for n in range(5)
    ]
    return [chunk.model_copy(update={"token_index": None, "tokens": 99, "yielded": 0}), *tokens]


def test_figures_come_from_samples_and_engine_stats_and_unknowns_have_no_value():
    timeline = timeline_of("a:0-14,b:15-29", reply())
    loads = [
        NodeLoad(node="a", memory_bytes=10, busy=0.3, recent_busy=0),
        NodeLoad(node="b", memory_bytes=20, busy=0.6, recent_busy=0),
    ]
    stats = EngineStats(leader="b", busy_ms=200, compute_ms=90, nodes=loads)

    def values(stats):
        figures = live_figures(timeline.series, PlanInView.of(timeline, timeline.series), stats)
        return {f.title: f.value and f"{f.value} {f.whose}".strip() for f in figures}

    assert values([stats]) == {
        "Prefill": "400 ms 100 tokens",
        "Decode": "100 ms 10.0 tok/s",
        "Tokens/s": "10.0 in all",
        "Compute": "60% b",
        "Memory": f"{format_bytes(20)} b",
        "Link": "1% a ↔ b",
        "Bubbles": "55%",
    }
    assert {title for title, value in values([]).items() if value is None} == {"Memory", "Bubbles"}


def test_a_trace_shows_each_batch_once_and_no_mac_doing_two_things():
    rows = sorted([*reply("one"), *reply("two")], key=lambda item: item.ended_s)
    timeline = timeline_of("a:0-14,b:15-29", rows)
    events = json.loads(as_trace("m", timeline.plan, timeline.series, [PlotMark(999, "Fault")]))[
        "traceEvents"
    ]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = {name: [] for name in names.values()}
    for event in sorted((e for e in events if e["ph"] == "X"), key=lambda e: e["ts"]):
        tracks[names[event["pid"], event["tid"]]].append(event)
    assert [e["dur"] for e in tracks["b"] if e["name"] == "compute"] == [140_000] + [60_000] * 5
    assert [e["name"] for e in tracks["Request 2"]] == ["prefill"] + ["decode"] * 5
    for slices in tracks.values():
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(slices))
    assert {e["name"] for e in events if e["ph"] == "C"} == {"a to b"}
    assert [(e["name"], e["ts"]) for e in events if e["ph"] == "i"] == [("Fault", 0)]


def test_crowded_marks_keep_their_labels_apart_and_all_show_in_the_tooltip(qapp):
    marks = [PlotMark(5 + n / 1000, f"Event {n}", f"Cause {n}", "warning") for n in range(5)]
    fault = PlotMark(5, "Fault", level="error")
    layer = MarkLayer([fault, *marks, PlotMark(11, "Out of view")], (0, 10), QRectF(0, 0, 400, 100))
    assert fault in layer.labels
    assert not any(a.intersects(b) for a, b in combinations(layer.labels.values(), 2))
    assert all(f"Cause {n}" in layer.text_at(202, 80) for n in range(5))
    assert layer.text_at(*layer.labels[fault].center().toTuple()).endswith("Fault")
    assert layer.text_at(399, 80) == ""


@pytest.mark.parametrize(
    ("plan", "fast_gb", "known", "action"),
    [
        ("fast:0-14,slow:15-29", 64, True, "Use Only fast"),
        ("fast:0-4,slow:5-29", 28, True, "Move "),
        ("fast:0-29", 64, True, None),
        ("fast:0-14,slow:15-29", 64, False, None),
    ],
)
def test_advice_names_a_change_that_is_worth_making(plan, fast_gb, known, action):
    def node(name, usable_gb, rate):
        rates = {"weight_bytes_per_s": rate, "cache_bytes_per_s": rate, "flops_per_s": 1e13}
        return make_node(
            name, usable_gb, speeds={"f": NodeSpeed(layer_ms=0, **rates)} if known else {}
        )

    wifi = {
        "kind": "wifi",
        "interface": None,
        "address": "",
        "rtt_ms": 5,
        "capacity_bytes_per_s": 1e7,
    }
    links = [Link(source=a, target=b, **wifi) for a, b in (("fast", "slow"), ("slow", "fast"))]
    status = Status(nodes=[node("fast", fast_gb, 4e11), node("slow", 64, 1e11)], links=links)
    inputs = make_spec(), status, Workload()
    best = best_plans(*inputs)[0]
    advice = advise(Plan.parse(plan), best, Predictor(*inputs), "reply")
    assert advice.action.startswith(action) if action else advice is None
    assert advice is None or advice.plan == best.plan, "which is what Auto-place chooses"

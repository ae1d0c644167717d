"""Exports a timeline in the Chrome trace format, which Perfetto reads.

Each Mac times its own part of a step, and the leader records when the step ended. So durations are
measured, but start times are inferred, working backwards from that end through the stages. A
tensor stage's compute, waiting and all-reduces alternate in truth, and are drawn as their totals.
"""

import json
from collections.abc import Iterator, Sequence
from math import inf, isnan
from typing import Any

import numpy as np

from thunderloom.domain.plan import Plan
from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.state.metrics.series import ALL_REDUCE, COMPUTE, PEER_WAIT, TRANSFER, Series

_Event = dict[str, Any]

_MACS, _REQUESTS, _LINKS = 1, 2, 3
_LAST_FIRST = {
    ALL_REDUCE: "all-reduce",
    PEER_WAIT: "wait",
    COMPUTE: "compute",
    TRANSFER: "transfer",
}


def as_trace(model: str, plan: Plan, series: Series, marks: Sequence[PlotMark]) -> str:
    """Times are in microseconds since the first sample began, or the first event."""
    zero_s = min([*series.started_s.tolist(), *(mark.time_s for mark in marks)], default=0.0)
    events = [
        *(
            _track_name("process", n, 0, name)
            for n, name in enumerate(("Macs", "Requests", "Links"), 1)
        ),
        *_macs(series, zero_s),
        *_requests(series, zero_s),
        *_links(series, zero_s),
        *(_instant(mark, zero_s) for mark in marks),
    ]
    notes = {"model": model, "plan": str(plan), "started_unix_s": zero_s}
    trace = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": notes}
    return "".join(json.JSONEncoder().iterencode(trace))  # in pieces, to release the GIL


def _macs(series: Series, zero_s: float) -> Iterator[_Event]:
    axes = series.axes
    for column, node in enumerate(axes.nodes):
        yield _track_name("thread", _MACS, column + 1, node)
    free_until_us = [inf] * len(axes.nodes)  # a Mac does one thing at a time
    for row in reversed(range(len(series))):
        timings_ms = series.timings_ms[row]
        if row and np.array_equal(
            timings_ms[:, COMPUTE], series.timings_ms[row - 1, :, COMPUTE], True
        ):
            continue  # another row of the same batch
        end_us = (series.ended_s[row] - zero_s) * 1e6
        for group in reversed(axes.groups_of(axes.replicas[int(series.replica[row])])):
            columns = [c for c in axes.columns_of(group) if not isnan(timings_ms[c, COMPUTE])]
            for column in columns:
                at_us = min(end_us, free_until_us[column])
                for part, name in _LAST_FIRST.items():
                    start_us = at_us - timings_ms[column, part] * 1e3
                    if round(start_us) < round(at_us):
                        yield _slice(_MACS, column + 1, name, start_us, at_us)
                    at_us = start_us
                free_until_us[column] = at_us
            end_us = min((free_until_us[column] for column in columns), default=end_us)


def _requests(series: Series, zero_s: float) -> Iterator[_Event]:
    for number, request in enumerate(dict.fromkeys(series.request.tolist()), 1):
        yield _track_name("thread", _REQUESTS, number, f"Request {number}")
        rows, previous_us = series[series.request == request], 0.0
        for row in range(len(rows)):
            index, input_tokens = rows.token_index[row], int(rows.input_tokens[row])
            start_us = max(previous_us, (rows.started_s[row] - zero_s) * 1e6)
            previous_us = max(start_us, (rows.ended_s[row] - zero_s) * 1e6)
            event = _slice(_REQUESTS, number, "prefill", start_us, previous_us)
            event["args"] = {"tokens_fed": input_tokens}
            if not isnan(index):
                event["name"] = "decode"
                event["args"] |= {"token_index": int(index), "tokens_yielded": rows.yielded[row]}
            yield event


def _links(series: Series, zero_s: float) -> Iterator[_Event]:
    rates = series.link_bytes_per_s
    for row, column in np.argwhere(np.isfinite(rates)):
        start_s = series.ended_s[row] - series.link_s[row, column]
        yield {
            "ph": "C",
            "pid": _LINKS,
            "name": " to ".join(series.axes.links[column]),
            "ts": max(0, round((start_s - zero_s) * 1e6)),
            "args": {"bytes_per_s": round(rates[row, column])},
        }


def _instant(mark: PlotMark, zero_s: float) -> _Event:
    """A line across all the tracks."""
    at_us, args = round((mark.time_s - zero_s) * 1e6), {"level": mark.level, "detail": mark.detail}
    return {"ph": "i", "s": "g", "name": mark.label, "pid": _MACS, "ts": at_us, "args": args}


def _track_name(kind: str, process: int, thread: int, name: str) -> _Event:
    return {
        "ph": "M",
        "name": f"{kind}_name",
        "pid": process,
        "tid": thread,
        "args": {"name": name},
    }


def _slice(process: int, thread: int, name: str, start_us: float, end_us: float) -> _Event:
    start, end = max(0, round(start_us)), max(0, round(end_us))
    return {"ph": "X", "name": name, "pid": process, "tid": thread, "ts": start, "dur": end - start}

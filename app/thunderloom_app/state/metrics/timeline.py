"""A bounded history of one model's samples, across changes of plan."""

from collections import deque
from collections.abc import Sequence
from math import nan
from operator import attrgetter
from zlib import crc32

import numpy as np

from thunderloom.domain.figures import TIMING_PARTS
from thunderloom.domain.metrics import MAX_SAMPLES, StepSample
from thunderloom.domain.plan import Plan
from thunderloom_app.state.metrics.axes import Axes, Hop
from thunderloom_app.state.metrics.marks import PlotMark
from thunderloom_app.state.metrics.series import ALL_REDUCE, COMPUTE, PEER_WAIT, TRANSFER, Series

_SPARE_ROWS = 6000
_MAX_MARKS = 200
_MAX_PLANS = 50
_UNTIMED = (nan,) * len(TIMING_PARTS)
_PARTS_OF = attrgetter(*TIMING_PARTS)


class SampleTimeline:
    """A row never changes once it is in `series`, so any thread may keep and read that."""

    def __init__(self, plan: Plan, has_draft_model: bool = False) -> None:
        self._plans = deque([plan], maxlen=_MAX_PLANS)
        self.has_draft_model = has_draft_model  # its time is not in any node's compute time
        self.marks: deque[PlotMark] = deque(maxlen=_MAX_MARKS)
        self.series = self._buffer = Series.allocate(Axes.of(()), 0)
        self._used = 0  # rows of the buffer in use
        self._link_counted_until_s: dict[Hop, float] = {}
        # The replica and epoch that produced each request's latest token.
        self._producers: dict[int, tuple[str, int] | None] = {}

    @property
    def plan(self) -> Plan:
        """The current plan, or the last one that ran."""
        return self._plans[-1]

    @plan.setter
    def plan(self, plan: Plan) -> None:
        if plan != self.plan:
            self._plans.append(plan)

    def plan_of(self, replica: str) -> Plan:
        """The latest plan that had this replica."""
        having = (plan for plan in reversed(self._plans) if replica in map(str, plan.replicas))
        return next(having, None) or Plan.parse(replica)

    def extend(self, samples: Sequence[StepSample]) -> None:
        samples = samples[-MAX_SAMPLES:]
        self._make_room(len(samples), [sample.replica for sample in samples])
        rows = self._buffer[self._used : self._used + len(samples)]
        for row, sample in enumerate(samples):
            self._write_step(rows, row, sample)
            self._write_costs(rows, row, sample)
        _time_stages(rows)
        self._used += len(samples)
        self.series = self._buffer[: self._used][-MAX_SAMPLES:]

    def _make_room(self, rows: int, replicas: list[str]) -> None:
        """Reallocate the buffer if needed, with columns only for what is still in the history."""
        kept, axes = self.series, self._buffer.axes
        if self._used + rows > len(self._buffer) or not set(replicas) <= set(axes.replicas):
            axes = Axes.of([*kept.replicas, *replicas])
            self._buffer, self._used = (
                Series.allocate(axes, len(kept) + rows + _SPARE_ROWS),
                len(kept),
            )
            self._buffer[: len(kept)].fill(kept)
            requests = set(kept.request.tolist())
            self._producers = {
                key: value for key, value in self._producers.items() if key in requests
            }

    def _write_step(self, rows: Series, row: int, sample: StepSample) -> None:
        request, producer = crc32(sample.request_id.encode()), (sample.replica, sample.epoch)
        started_s = sample.ended_s - sample.latency_ms / 1000
        if request not in self._producers:
            self.marks.append(PlotMark(started_s, "Prefill"))
        if sample.token_index == 0:
            self.marks.append(PlotMark(sample.ended_s, "First token"))
        is_resumed = self._producers.setdefault(request, None) not in (None, producer)
        if sample.token_index is not None:
            self._producers[request] = producer
            rows.token_index[row] = sample.token_index
        if is_resumed:  # the pause is drawn as a gap, and only the work as a bar
            enders = {group[-1] for group in Axes.groups_of(sample.replica)}
            busy_ms = sum(t.stage_ms * (t.node in enders) + t.transfer_ms for t in sample.nodes)
            started_s = max(started_s, sample.ended_s - busy_ms / 1000)
        rows.request[row], rows.replica[row] = request, rows.axes.replicas.index(sample.replica)
        rows.is_steady[row] = bool(sample.token_index) and not is_resumed
        rows.input_tokens[row], rows.yielded[row] = sample.tokens, max(1, sample.yielded)
        rows.started_s[row], rows.ended_s[row] = started_s, sample.ended_s
        rows.latency_ms[row] = sample.latency_ms

    def _write_costs(self, rows: Series, row: int, sample: StepSample) -> None:
        timings = {timing.node: _PARTS_OF(timing) for timing in sample.nodes}
        rows.timings_ms[row] = [timings.get(node, _UNTIMED) for node in rows.axes.nodes]
        sizes = {(sent.source, sent.target): sent.bytes for sent in sample.links}
        rows.link_bytes[row] = [sizes.get(link, nan) for link in rows.axes.links]
        times_ms = {(sent.source, sent.target): sent.ms for sent in sample.links}
        rows.link_ms[row] = [times_ms.get(link, nan) for link in rows.axes.links]
        # Requests that overlap share a link, so no moment may be counted twice.
        started_s, ended_s = float(rows.started_s[row]), sample.ended_s
        until_s = self._link_counted_until_s
        rows.link_s[row] = [
            ended_s - max(started_s, until_s.get(link, 0.0)) if link in sizes else nan
            for link in rows.axes.links
        ]
        until_s |= dict.fromkeys(sizes, ended_s)


def _time_stages(rows: Series) -> None:
    """Fill in `stages_ms`. A stage's members run in parallel, and share its all-reduces."""
    axes = rows.axes
    for replica in rows.replicas:
        in_replica = rows.replica == axes.replicas.index(replica)
        timings_ms = np.nan_to_num(rows.timings_ms[in_replica])
        for group in axes.groups_of(replica):
            members = timings_ms[:, axes.columns_of(group)]
            working = (members[..., COMPUTE] + members[..., PEER_WAIT]).max(axis=1)
            linked = members[..., TRANSFER].sum(axis=1) + members[..., ALL_REDUCE].max(axis=1)
            rows.stages_ms[in_replica, axes.groups.index(group), COMPUTE] = working
            rows.stages_ms[in_replica, axes.groups.index(group), TRANSFER] = linked

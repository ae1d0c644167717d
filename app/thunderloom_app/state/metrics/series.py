"""Samples as NumPy columns, ready to plot. NaN means that a node or link took no part in a row."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, fields, replace
from math import ceil, isnan, log2

import numpy as np
import numpy.ma  # or the first `np.unique` would import it in the middle of a frame
from numpy.typing import NDArray

from thunderloom.domain.figures import TIMING_PARTS, Pair, pair_of
from thunderloom.domain.metrics import LinkBytes, NodeTiming, TokenTime
from thunderloom_app.state.metrics.axes import Axes

Floats = NDArray[np.float64]

COMPUTE, TRANSFER, WAIT, ALL_REDUCE, PEER_WAIT = range(len(TIMING_PARTS))


@dataclass(frozen=True)
class Series:
    """One row for each step of each request."""

    axes: Axes
    request: Floats  # a number for each request
    replica: Floats  # an index into `axes.replicas`
    token_index: Floats  # NaN for a prefill chunk
    is_steady: Floats  # 0 if the row's time includes prefill, resharding or a replay
    input_tokens: Floats  # the tokens fed to the model
    yielded: Floats  # the tokens that the step produced; 1 for a prefill chunk
    started_s: Floats
    ended_s: Floats
    latency_ms: Floats
    timings_ms: Floats  # by row, node and each of `TIMING_PARTS`
    # By row and group: its time at work, and on its links. 0 for a group that had no part.
    stages_ms: Floats
    link_bytes: Floats  # by row and link
    link_s: Floats  # by row and link: the time in which those bytes were sent
    link_ms: Floats  # by row and link: the part of the row's latency that was spent on it

    @classmethod
    def allocate(cls, axes: Axes, rows: int) -> "Series":
        shapes = {
            "timings_ms": (len(axes.nodes), len(TIMING_PARTS)),
            "link_bytes": (len(axes.links),),
            "link_s": (len(axes.links),),
            "link_ms": (len(axes.links),),
        }
        columns = {name: np.full((rows, *shapes.get(name, ())), np.nan) for name in _COLUMNS}
        return cls(axes, **columns | {"stages_ms": np.zeros((rows, len(axes.groups), 2))})

    def __len__(self) -> int:
        return len(self.ended_s)

    def __getitem__(self, rows: NDArray[np.bool_] | slice) -> "Series":
        if isinstance(rows, np.ndarray) and len(kept := np.flatnonzero(rows)):
            is_contiguous = kept[-1] - kept[0] + 1 == len(kept)
            rows = slice(kept[0], kept[-1] + 1) if is_contiguous else rows  # a slice copies nothing
        return Series(self.axes, *(getattr(self, name)[rows] for name in _COLUMNS))

    def fill(self, source: "Series") -> None:
        """Copy `source` into this series. It has the same length, but may have other axes."""
        for name in _COLUMNS:
            target, column = getattr(self, name), getattr(source, name)
            if axis := _AXES.get(name):
                here, there = self.axes.common_indices(source.axes, axis)
                target[:, here] = column[:, there]
            else:
                target[:] = column
        for here_at, there_at in zip(
            *self.axes.common_indices(source.axes, "replicas"), strict=True
        ):
            self.replica[source.replica == there_at] = here_at

    @property
    def replicas(self) -> list[str]:
        """The replicas that ran any of these steps."""
        return [self.axes.replicas[int(index)] for index in np.unique(self.replica)]

    def of_replicas(self, replicas: Collection[str]) -> "Series":
        indices = [index for index, name in enumerate(self.axes.replicas) if name in replicas]
        return self[np.isin(self.replica, indices)]

    @property
    def tokens(self) -> "Series":
        return self[~np.isnan(self.token_index)]

    @property
    def steady_tokens(self) -> "Series":
        """The rows of plain decode steps, or all token rows if there are none."""
        return self[self.is_steady > 0] or self.tokens

    @property
    def latest_request(self) -> "Series":
        return self[self.request == self.request[-1]] if len(self) else self

    @property
    def current_requests(self) -> "Series":
        """The latest request, and those that overlap its last step."""
        if not len(self):
            return self
        current = self.request[self.ended_s > self.started_s[-1]]
        return self[np.isin(self.request, [*current, self.request[-1]])]

    @property
    def per_token(self) -> "Series":
        """This series, with each row's times divided by the tokens that it produced."""
        return replace(
            self,
            latency_ms=self.latency_ms / self.yielded,
            timings_ms=self.timings_ms / self.yielded[:, None, None],
            stages_ms=self.stages_ms / self.yielded[:, None, None],
            link_ms=self.link_ms / self.yielded[:, None],
        )

    @property
    def token_latencies_ms(self) -> Floats:
        """One latency for each token, so a step that produced n tokens counts n times."""
        return np.repeat(self.latency_ms / self.yielded, self.yielded.astype(np.intp))

    @property
    def link_bytes_per_s(self) -> Floats:
        return _ratio(self.link_bytes, self.link_s)

    @property
    def link_shares(self) -> dict[Pair, Floats]:
        """By row: the fraction of its latency that was spent on each link, in either direction."""
        columns: dict[Pair, list[int]] = defaultdict(list)
        for column in np.flatnonzero(np.isfinite(self.link_ms).any(axis=0)):
            columns[pair_of(*self.axes.links[column])].append(int(column))
        shares = {}
        for pair, both in columns.items():
            times_ms = self.link_ms[:, both]
            total_ms = np.where(np.isnan(times_ms).all(axis=1), np.nan, np.nansum(times_ms, axis=1))
            shares[pair] = np.minimum(_ratio(total_ms, self.latency_ms), 1)
        return shares

    @property
    def tokens_per_second(self) -> float | None:
        """The total of all requests, over the time in which at least one of them was decoding."""
        order = np.argsort(self.started_s)
        starts_s, covered_s = self.started_s[order], np.maximum.accumulate(self.ended_s[order])
        before_s = np.concatenate([[-np.inf], covered_s])[:-1]
        busy_s = float((covered_s - np.maximum(starts_s, before_s)).sum())
        return float(self.yielded.sum()) / busy_s if busy_s > 0 else None

    def token_time(self) -> TokenTime:
        """`domain.figures.token_time`, by columns. The series must not be empty."""
        mean = self.averaged().per_token
        sizes = mean.link_bytes[0] / self.yielded.sum()
        nodes = zip(self.axes.nodes, mean.timings_ms[0].tolist(), strict=True)
        links = zip(self.axes.links, sizes.tolist(), mean.link_ms[0].tolist(), strict=True)
        return TokenTime(
            median_ms=float(np.median(self.token_latencies_ms)),
            mean_ms=float(mean.latency_ms[0]),
            nodes=tuple(
                NodeTiming(node=node, **dict(zip(TIMING_PARTS, parts, strict=True)))
                for node, parts in nodes
                if not isnan(parts[COMPUTE])
            ),
            links=tuple(
                LinkBytes(source=source, target=target, bytes=round(size), ms=ms)
                for (source, target), size, ms in links
                if not isnan(ms)
            ),
        )

    def between(self, first_s: float, last_s: float) -> "Series":
        return self[(self.ended_s >= first_s) & (self.started_s <= last_s)]

    def at(self, time_s: float) -> "Series":
        return self.between(time_s, time_s)[:1]

    def averaged(self) -> "Series":
        return self._merged(np.zeros(min(1, len(self)), dtype=np.intp))

    def downsampled(self, span_s: float, columns: int) -> "Series":
        """Rows that can be drawn side by side, even where requests overlap.

        Rows too narrow to see are averaged, in bins whose edges stay fixed as the plot scrolls.
        """
        bin_s = 2.0 ** ceil(log2(span_s / columns))
        if len(self) <= columns:  # merge only rows that end together, as those of one batch do
            close_s = np.minimum(bin_s, self.latency_ms / 1000 / 4)
            starts = np.abs(np.diff(self.ended_s, prepend=-np.inf)) >= close_s
        else:
            starts = np.diff(self.ended_s // bin_s, prepend=-np.inf) != 0
        rows = self._merged(np.flatnonzero(starts))
        before_s = np.concatenate([[-np.inf], rows.ended_s])[:-1]
        return replace(rows, started_s=np.clip(before_s, rows.started_s, rows.ended_s))

    def _merged(self, starts: NDArray[np.intp]) -> "Series":
        counts = np.diff(starts, append=len(self))

        def total(column: Floats) -> Floats:
            return np.add.reduceat(np.fmax(column, 0), starts)  # fmax turns NaN into 0

        def mean(column: Floats) -> Floats:
            is_unknown = np.isnan(column)
            if is_unknown.any():
                return _ratio(total(column), np.add.reduceat(1.0 - is_unknown, starts))
            means: Floats = (np.add.reduceat(column, starts).T / counts).T
            return means

        return Series(
            self.axes,
            self.request[starts],
            self.replica[starts],
            self.token_index[starts],
            self.is_steady[starts],
            mean(self.input_tokens),
            mean(self.yielded),
            np.minimum.reduceat(self.started_s, starts),
            np.maximum.reduceat(self.ended_s, starts),
            mean(self.latency_ms),
            mean(self.timings_ms),
            mean(self.stages_ms),
            total(self.link_bytes),
            total(self.link_s),
            mean(self.link_ms),
        )


_COLUMNS = [field.name for field in fields(Series)][1:]
_AXES = {"timings_ms": "nodes", "stages_ms": "groups"}
_AXES |= dict.fromkeys(("link_bytes", "link_s", "link_ms"), "links")


def _ratio(top: Floats, bottom: Floats) -> Floats:
    ratio: Floats = top / np.where(bottom > 0, bottom, np.nan)
    return ratio

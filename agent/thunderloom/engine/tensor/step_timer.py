"""Divides a tensor stage's time into each member's compute, its waiting, and the links.

A step's collectives are inside its graph, where they cannot be timed. So in a *timed step* every
member evaluates up to each collective, and notes how long that took. At each collective all wait
for the slowest, and what remains of the step was spent on the links. Other steps of the same kind
are divided in the same proportions.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from thunderloom.engine.loop.frame import RankTiming
from thunderloom.engine.tensor.group import TensorParallelGroup


class _TimedStep(NamedTuple):
    members_ms: list[float]  # each one's compute, up to the last collective
    link_ms: float
    span_ms: float


class _Split(NamedTuple):
    """Fractions of a stage's time."""

    members: Sequence[float]
    links: float


class StepTimer:
    def __init__(self, tp_group: TensorParallelGroup) -> None:
        self._tp_group = tp_group
        self._splits: dict[Hashable, _Split] = {}
        self._kind: Hashable = None
        self._timed: _TimedStep | None = None

    @contextmanager
    def step(self, kind: Hashable, is_timed: bool) -> Iterator[None]:
        """Wrap the building of a step's graph. Every member must give the same `is_timed`."""
        tp_group = self._tp_group
        self._kind, self._timed = kind, None
        tp_group.reset_counts()
        if not is_timed:
            yield
            return
        started_s = resumed_s = perf_counter()
        stretches_ms: list[float] = []

        def run_timed(x: mx.array, collective: Callable[[], mx.array]) -> mx.array:
            nonlocal resumed_s
            mx.eval(x)
            stretches_ms.append((perf_counter() - resumed_s) * 1000)
            result = collective()
            mx.eval(result, tp_group.take_chain_end())
            resumed_s = perf_counter()
            return result

        with tp_group.intercepted(run_timed):
            yield
        if stretches_ms:
            table = self._exchange(stretches_ms)
            span_ms = (perf_counter() - started_s) * 1000
            # The exchange counts too, since it waits for what a slow link has yet to deliver.
            link_ms = max(0.0, span_ms - float(table.max(axis=0).sum()))
            self._timed = _TimedStep(table.sum(axis=1).tolist(), link_ms, span_ms)

    def divide(self, members: Sequence[RankTiming]) -> Iterator[RankTiming]:
        """Complete the members' timings of the latest step. The last has the stage's whole time."""
        tp_group, stage_ms = self._tp_group, members[-1].compute_ms
        if timed := self._timed:
            *others_ms, own_ms = timed.members_ms
            own_ms += max(0.0, stage_ms - timed.span_ms)  # such as sampling
            fractions = [ms / stage_ms for ms in (*others_ms, own_ms)]
            self._splits[self._kind] = _Split(fractions, timed.link_ms / stage_ms)
        split = self._splits.get(self._kind) or _Split([0.0] * (len(members) - 1) + [1.0], 0.0)
        for timing, fraction, sizes in zip(members, split.members, tp_group.received, strict=True):
            computed = min(fraction, 1 - split.links)
            yield timing._replace(
                compute_ms=stage_ms * computed,
                all_reduce_ms=stage_ms * split.links,
                peer_wait_ms=stage_ms * max(0.0, 1 - split.links - computed),
                left_bytes=timing.left_bytes + sizes.left_bytes,
                right_bytes=sizes.right_bytes,
                collectives=tp_group.collectives,
            )

    def _exchange(self, stretches_ms: list[float]) -> np.ndarray:
        """Every member's times, a row each."""
        tp_group = self._tp_group
        table = tp_group.all_gather(mx.array([stretches_ms]), 0, [1] * tp_group.size)
        mx.eval(table, tp_group.take_chain_end())
        return np.array(table)

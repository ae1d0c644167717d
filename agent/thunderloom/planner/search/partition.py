"""Partitions the layers among a given sequence of stage groups, by dynamic programming.

A *cut point* is a layer boundary where a stage may start or stop. A group's *cost table* holds, at
[stop, start], the cost of running the layers between those two cut points, or infinity if the group
cannot run them.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Replica
from thunderloom.planner.edits import safe_cuts
from thunderloom.planner.search.stage_groups import ReplicaLayout

# For each cache of tables; 126 layers make one of 126 kB, and 1,000 of 8 MB.
_CACHE_BYTES = 128 << 20
_MOST_CACHED_TABLES = 256
JUST_BELOW = 1 - 1e-9

CostTable = NDArray[np.float64]
Partition = tuple[int, ...]  # the cut points that bound the stages, as table indices


class CutPoints:
    """A model's allowed cut points, and the cost tables that can be built over them."""

    def __init__(self, spec: ModelSpec) -> None:
        self.layers = np.array([0, *safe_cuts(spec, range(1, spec.layer_count)), spec.layer_count])
        self.is_empty = self.layers[:, None] <= self.layers
        self.cached_tables = min(_MOST_CACHED_TABLES, _CACHE_BYTES // (8 * self.is_empty.size))

    def sums(self, by_layer: NDArray[np.float64]) -> CostTable:
        below = np.concatenate(([0.0], np.cumsum(by_layer)))[self.layers]
        table: CostTable = below[:, None] - below
        return table

    def peaks(self, by_layer: NDArray[np.float64]) -> CostTable:
        ending_at = np.concatenate(([0.0], np.maximum.reduceat(by_layer, self.layers[:-1])))
        return np.maximum.accumulate(np.where(self.is_empty, 0.0, ending_at[:, None]))

    def replica(self, layout: ReplicaLayout, partition: Partition) -> Replica:
        ranges = pairwise(int(self.layers[point]) for point in partition)
        stages = (group.stage(a, b - 1) for group, (a, b) in zip(layout, ranges, strict=True))
        return Replica(stages=tuple(stages))


def minimise_sum(tables: Iterable[CostTable]) -> Partition | None:
    """The partition with the lowest total cost. None if every partition is infeasible."""
    return _best_partition(iter(tables), np.add)


def minimise_peak(tables: Iterable[CostTable]) -> Partition | None:
    """The partition whose costliest stage is cheapest. None if every partition is infeasible."""
    return _best_partition(iter(tables), np.maximum)


def best_trade_off(
    tables: Sequence[CostTable],
    quickest: Partition,
    speed: Callable[[float, float], float],
    to_beat: float,
) -> Partition:
    """The best partition for a speed, such as throughput, that falls with both sum and peak.

    It minimises the sum under a limit on the peak, and bisects each range of limits for as long as
    that range could hold a better partition.
    """

    def speed_of(partition: Partition) -> float:
        costs = stage_costs(tables, partition)
        return speed(sum(costs), max(costs))

    balanced, costs = minimise_peak(tables) or quickest, stage_costs(tables, quickest)
    best = max(quickest, balanced, key=speed_of)
    ranges = [(max(stage_costs(tables, balanced)), max(costs) * JUST_BELOW, sum(costs))]
    while ranges:
        low, high, least = ranges.pop()
        if low > high or speed(least, low) * JUST_BELOW <= max(to_beat, speed_of(best)):
            continue
        partition = (
            minimise_sum(np.where(table <= high, table, np.inf) for table in tables) or balanced
        )
        best, costs = max(best, partition, key=speed_of), stage_costs(tables, partition)
        if low <= (high := max(costs) * JUST_BELOW):
            middle = (low + high) / 2
            ranges += [(middle, high, sum(costs)), (low, middle, sum(costs))]
    return best


def stage_costs(tables: Sequence[CostTable], partition: Partition) -> list[float]:
    ranges = zip(tables, pairwise(partition), strict=True)
    return [float(table[stop, start]) for table, (start, stop) in ranges]


def _best_partition(tables: Iterator[CostTable], combine: np.ufunc) -> Partition | None:
    best = next(tables)[:, 0]  # by cut point: the least cost of the stages that end there
    stops, costs = np.arange(len(best)), np.empty((len(best), len(best)))
    choices = []
    for table in tables:
        combine(table, best, out=costs)
        choices.append(costs.argmin(axis=1))
        best = costs[stops, choices[-1]]
    if best[-1] == np.inf:
        return None
    partition = [len(best) - 1]
    for starts in reversed(choices):
        partition.append(int(starts[partition[-1]]))
    return 0, *reversed(partition)

"""Time cost tables: the predicted step time of a stage group, for every range of layers at once."""

from functools import cache, lru_cache
from math import inf, isfinite

import numpy as np
from numpy.typing import NDArray

from thunderloom.planner.prediction import Predictor
from thunderloom.planner.search.partition import CostTable, CutPoints
from thunderloom.planner.search.query import PlacementQuery
from thunderloom.planner.search.stage_groups import ReplicaLayout, StageGroup


class TimeTables:
    def __init__(self, query: PlacementQuery, predictor: Predictor, cut_points: CutPoints) -> None:
        self._predictor = predictor
        self._cut_points = cut_points
        layers = query.spec.layers
        self._last = last = len(layers) - 1
        # Identical layers share a time, except the first and last, with the embedding and head.
        inner = {layer: index for index, layer in enumerate(layers[1:last], 1)}
        self._representatives = [
            at if at in (0, last) else inner[layer] for at, layer in enumerate(layers)
        ]
        self._parts = cache(self._measure)
        self._table = lru_cache(cut_points.cached_tables)(self._tabulate)
        self.single_node_ms = {
            node: self._whole_ms(StageGroup.equal((node,)), 1) for node in query.nodes
        }

    def tables(self, layout: ReplicaLayout, rows: int) -> list[CostTable]:
        """One table for each stage, including the hop by which the step reaches it."""
        hops = zip(layout, self._hops_ms(layout, rows), strict=True)
        return [self._table(group, rows) + hop_ms for group, hop_ms in hops]

    def lower_bound_ms(self, layout: ReplicaLayout, rows: int) -> float:
        """A lower bound on the ring time of any partition."""
        hops_ms = sum(self._hops_ms(layout, rows))
        if not isfinite(hops_ms):
            return inf
        if len(layout) == 1:
            return hops_ms + self._whole_ms(layout[0], rows)
        parts = [self._parts(group, rows) for group in layout]
        quickest = np.minimum.reduce([layers_ms for layers_ms, _ in parts])
        return hops_ms + float(quickest.sum()) + sum(fixed_ms for _, fixed_ms in parts)

    def _hops_ms(self, layout: ReplicaLayout, rows: int) -> list[float]:
        return [
            self._predictor.hop_ms(layout[at - 1].nodes[-1], group.nodes[0], rows, at > 0)
            for at, group in enumerate(layout)
        ]

    def _tabulate(self, group: StageGroup, rows: int) -> CostTable:
        layers_ms, fixed_ms = self._parts(group, rows)
        table = self._cut_points.sums(layers_ms) + fixed_ms
        table[-1, 0] = self._whole_ms(group, rows)  # a lone group uses a ring all-reduce
        return table

    def _measure(self, group: StageGroup, rows: int) -> tuple[NDArray[np.float64], float]:
        """The time that each layer adds to a stage, and the stage's fixed overhead."""

        @cache
        def stage_ms(first: int, last: int) -> float:
            return self._predictor.stage_ms(group.stage(first, last), rows)

        if not isfinite(stage_ms(0, 0)):
            return np.zeros(len(self._representatives)), inf
        fixed_ms = stage_ms(0, 0) + stage_ms(1, 1) - stage_ms(0, 1) if self._last > 1 else 0.0
        layers_ms = np.array([stage_ms(index, index) for index in self._representatives])
        return layers_ms - fixed_ms, fixed_ms

    def _whole_ms(self, group: StageGroup, rows: int) -> float:
        return self._predictor.stage_ms(group.stage(0, self._last), rows)

"""Memory cost tables: a vectorised `footprints`, for every range of layers at once."""

from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from thunderloom.planner.memory_model.footprint import (
    RUNTIME_BYTES,
    embedding_head_bytes,
    embedding_head_fraction,
    largest_embedding_head_bytes,
    layer_shards,
    working_bytes,
)
from thunderloom.planner.search.partition import CostTable, CutPoints
from thunderloom.planner.search.query import PlacementQuery
from thunderloom.planner.search.stage_groups import ReplicaLayout, StageGroup, nodes_of


class MemoryTables:
    """Tables of the highest memory utilisation among a group's members. Above 1 does not fit."""

    def __init__(self, query: PlacementQuery) -> None:
        self._query = query
        spec = self._spec = query.spec
        self.cut_points = cut_points = CutPoints(spec)
        self._embedding_head = np.zeros(cut_points.is_empty.shape)
        self._embedding_head[:, 0] = [
            embedding_head_bytes(spec, 0, stop - 1) for stop in cut_points.layers
        ]
        self._embedding_head[-1, 1:] = embedding_head_bytes(spec, 1, spec.layer_count - 1)
        self._largest_embedding_head = np.zeros(cut_points.is_empty.shape)
        self._largest_embedding_head[:, 0] = [
            largest_embedding_head_bytes(spec, 0, stop - 1) for stop in cut_points.layers
        ]
        self._largest_embedding_head[-1, 1:] = spec.head_bytes
        self._largest_layer = cut_points.peaks(
            np.array([float(x.weight_bytes) for x in spec.layers])
        )
        self._table = lru_cache(cut_points.cached_tables)(self._measure)
        self._parts = cache(self._divide)
        self.at_context = cache(query.with_context)

    def tables(self, layout: ReplicaLayout, context_tokens: int) -> list[CostTable]:
        """One table for each stage. Pins constrain only the replica that has the pinned nodes."""
        pinned = not set(self._query.pinned).isdisjoint(nodes_of(layout))
        return [self._table(group, group == layout[-1], pinned, context_tokens) for group in layout]

    def _measure(
        self, group: StageGroup, leads: bool, pinned: bool, context_tokens: int
    ) -> CostTable:
        query = self.at_context(context_tokens)
        caches = np.array(query.cache_bytes)
        working = working_bytes(self._spec, query.workload)
        utilisation = np.where(self.cut_points.is_empty, np.inf, 0.0)
        for member, node in enumerate(group.nodes):
            weights, held = self._parts(group.shares)[:, member].T
            ends = self._embedding_head * embedding_head_fraction(self._spec, group.shares, member)
            need = self.cut_points.sums(weights + caches * held) + ends
            if len(group.nodes) > 1:
                unsharded = np.maximum(
                    self._largest_layer,
                    self._largest_embedding_head - self.cut_points.sums(weights),
                )
                need += np.maximum(0, RUNTIME_BYTES + unsharded - working)
            capacity_bytes = query.capacity_bytes(node, leads and node == group.nodes[-1])
            np.maximum(utilisation, need / capacity_bytes, out=utilisation)
        for layer, node in query.pins.items():
            if pinned and node not in group.nodes:
                after = np.searchsorted(self.cut_points.layers, layer, side="right")
                utilisation[after:, :after] = np.inf
        return utilisation

    def _divide(self, shares: tuple[int, ...]) -> NDArray[np.float64]:
        layers = range(self._spec.layer_count)
        return np.array([layer_shards(self._spec, shares, index) for index in layers], float)

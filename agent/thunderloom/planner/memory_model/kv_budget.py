"""The scheduler's costs for sequences, blocks and states, as fractions of the KV budget.

Each is the fraction on the node where it is largest, so anything that sums to 1 fits on every node.
Tokens may be dearest on one node and states on another, and then the nodes are counted apart.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan, Replica
from thunderloom.planner.memory_model.cache_bytes import CacheBytes
from thunderloom.planner.memory_model.footprint import cache_fraction, footprints

MAX_BLOCKS = 16_384  # each is a few buffers, and Metal allows about 500,000

_Shares = Mapping[CacheBytes, float]  # a node's layers of each kind, divided by its budget


class KvCosts:
    def __init__(self, nodes: Sequence[_Shares]) -> None:
        self._nodes = nodes
        self._sequence = lru_cache(maxsize=4096)(self._measure_sequence)
        self.block = max(self._largest(lambda layer: layer.block), 1 / MAX_BLOCKS)
        self.state = self._largest(lambda layer: layer.state)

    def tightest(self) -> "KvCosts | KvCostsByNode":
        if self.state and self._nodes[1:]:
            return KvCostsByNode([KvCosts([node]) for node in self._nodes])
        return self

    def sequence(self, tokens: int) -> float:
        """The cost of one row, in a batch whose longest row has this many tokens."""
        return self._sequence(tokens)

    def _measure_sequence(self, tokens: int) -> float:
        return self._largest(lambda layer: layer.sequence(tokens))

    def _largest(self, size: Callable[[CacheBytes], int]) -> float:
        shares = (sum(size(layer) * part for layer, part in node.items()) for node in self._nodes)
        return max(shares, default=0.0)


class KvCostsByNode:
    """Each cost is an array, with a fraction for every node."""

    def __init__(self, nodes: Sequence[KvCosts]) -> None:
        self.block = np.array([node.block for node in nodes])
        self.state = np.array([node.state for node in nodes])
        self.sequence = lru_cache(maxsize=4096)(
            lambda tokens: np.array([node.sequence(tokens) for node in nodes])
        )


def kv_costs(spec: ModelSpec, replica: Replica, workload: Workload) -> KvCosts:
    budgets = footprints(spec, Plan(replicas=(replica,)), workload)
    nodes: dict[str, dict[CacheBytes, float]] = {node: {} for node in replica.nodes}
    for stage in replica.stages:
        for member, node in enumerate(stage.nodes):
            # The spare byte keeps the fractions of a full budget from rounding to more than 1.
            shares, budget = nodes[node], budgets[node].kv_bytes + 1
            for index in stage.layers:
                layer = CacheBytes.of(spec, spec.layers[index], workload)
                held = cache_fraction(spec, stage, member, index)
                shares[layer] = shares.get(layer, 0) + held / budget
    return KvCosts(list(nodes.values()))

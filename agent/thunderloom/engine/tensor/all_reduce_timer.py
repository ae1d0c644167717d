"""Measures a tensor-parallel group's all-reduce time.

A step's all-reduces are inside its graph, where they cannot be timed. So now and then the members
run a few more on their own. They all count the same steps, so they need no signal to meet.
"""

from time import perf_counter

import mlx.core as mx

from thunderloom.engine.tensor.group import TensorParallelGroup

_EVERY_STEPS = 64
_CHAIN_LENGTH = 4


class AllReduceTimer:
    def __init__(self, tp_group: TensorParallelGroup, hidden_size: int, dtype: mx.Dtype) -> None:
        self.latest_ms = 0.0
        self._tp_group = tp_group
        self._hidden = mx.zeros((1, 1, hidden_size), dtype)
        self._steps = 0

    def count_step(self) -> None:
        if self._steps % _EVERY_STEPS == 0:
            self._run_chain(1)  # waits for the last member to arrive
            started_s = perf_counter()
            self._run_chain(_CHAIN_LENGTH)
            self.latest_ms = (perf_counter() - started_s) * 1000 / _CHAIN_LENGTH
        self._steps += 1

    def _run_chain(self, count: int) -> None:
        hidden = self._hidden
        for _ in range(count):  # the product sends it through the node's device, as a layer does
            hidden = self._tp_group.all_reduce(hidden * 2, "sum")
        mx.eval(hidden, self._tp_group.take_chain_end())

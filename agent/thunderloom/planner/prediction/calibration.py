"""Calibrates the cost model against the step times that deployments have measured."""

from dataclasses import dataclass, field
from math import isfinite

from thunderloom.domain.metrics import DecodeTiming
from thunderloom.domain.ring import Ring
from thunderloom.planner.prediction.link_costs import LinkCosts
from thunderloom.planner.prediction.op_counts import StepShape
from thunderloom.planner.prediction.ring_time import time_ring
from thunderloom.planner.prediction.stage_costs import StageCosts

_LEAST_FACTOR = 0.01


@dataclass
class Calibration:
    compute: dict[str, float] = field(default_factory=dict)  # a factor, by node
    all_reduces: dict[frozenset[str], float] = field(default_factory=dict)  # a factor, by group
    hop_ms: dict[frozenset[str], float] = field(default_factory=dict)  # added time, by node pair

    def learn(
        self, ring: Ring, pace: DecodeTiming, stages: StageCosts, link_costs: LinkCosts
    ) -> None:
        """Correct the factors so that this plan is predicted at its measured speed.

        `stages` must have the factors learnt so far.
        """
        if len(ring.nodes) == 1:  # its steps overlap, so only the time between them is reliable
            pace = pace.model_copy(update={"compute_ms": {ring.leader: pace.latency_ms}})
        measured = [pace.compute_ms.get(group[-1], 0.0) for group in ring.groups]
        if min(measured) <= 0:
            return
        step = StepShape(1, 1, pace.context_tokens)
        for group, measured_ms in zip(ring.groups, measured, strict=True):
            own = [stage for stage in ring.stages_of(group[0]) if stage]
            compute_ms = sum(stages.compute_ms(stage, step) for stage in own)
            collectives_ms = sum(stages.collectives_ms(stage, step, link_costs) for stage in own)
            self._learn_group(group, measured_ms, compute_ms, collectives_ms)
        self._learn_hops(ring, max(0.0, pace.latency_ms - sum(measured)), link_costs)

    def _learn_group(
        self, group: tuple[str, ...], measured_ms: float, compute_ms: float, collectives_ms: float
    ) -> None:
        """Divide a stage's measured time, which includes its all-reduces, into two factors.

        Any excess is attributed to the all-reduces, whose estimate is less certain, so that a slow
        link does not make its Macs look slow in other plans.
        """
        if not isfinite(compute_ms + collectives_ms):
            return
        factor = measured_ms / (compute_ms + collectives_ms)
        if collectives_ms > 0 and self.compute.keys() >= set(group):
            # Each member's own speed is known from another plan, and `compute_ms` includes it.
            excess_ms = max(measured_ms - compute_ms, collectives_ms * _LEAST_FACTOR)
            self.all_reduces[frozenset(group)] = excess_ms / collectives_ms
            return
        if collectives_ms > 0:
            factor = min(factor, 1.0)
            self.all_reduces[frozenset(group)] = (
                measured_ms - factor * compute_ms
            ) / collectives_ms
        self.compute |= {node: self.compute.get(node, 1.0) * factor for node in group}

    def _learn_hops(self, ring: Ring, measured_ms: float, link_costs: LinkCosts) -> None:
        expected = time_ring(ring, lambda _: 0.0, link_costs.hop_ms)
        if len(ring.nodes) == 1 or not isfinite(expected.total_ms):
            return
        extra_ms = (measured_ms - expected.total_ms) / (len(ring.groups) * len(ring.laps))
        for position, group in enumerate(ring.groups):
            self.hop_ms[frozenset((ring.groups[position - 1][-1], group[0]))] = extra_ms

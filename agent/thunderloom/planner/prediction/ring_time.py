"""The time that one step takes round a replica's ring, and the time for pipelined steps."""

from collections.abc import Callable
from typing import NamedTuple

from thunderloom.domain.plan import Stage
from thunderloom.domain.ring import Ring
from thunderloom.domain.tuning import Tuning


class RingTime(NamedTuple):
    total_ms: float
    bottleneck_ms: float  # the busiest group's time for the step, including the hop to it

    def pipelined_ms(self, steps: int, depth: int, tuning: Tuning) -> float:
        """The time for several independent steps, such as prefill chunks, `depth` at a time."""
        cycles, behind = divmod(steps - 1, depth)
        return cycles * self.cycle_ms(depth, tuning) + self.total_ms + behind * self.bottleneck_ms

    def cycle_ms(self, steps: int, tuning: Tuning) -> float:
        """The time between two steps of one micro-batch, with `steps` micro-batches in flight."""
        if tuning.schedule == "fill-drain":
            return self.total_ms + (steps - 1) * self.bottleneck_ms
        return max(self.total_ms, steps * self.bottleneck_ms)


def time_ring(
    ring: Ring, stage_ms: Callable[[Stage], float], hop_ms: Callable[[str, str, bool], float]
) -> RingTime:
    """Add up a step's stages and hops. Before its first stage, it carries no hidden state."""
    busy_ms = [0.0] * len(ring.groups)
    holder, carries_hidden = ring.leader, False
    for lap in ring.laps:
        for position, (group, stage) in enumerate(zip(ring.groups, lap, strict=True)):
            busy_ms[position] += hop_ms(holder, group[0], carries_hidden)
            if stage:
                busy_ms[position] += stage_ms(stage)
                carries_hidden = True
            holder = group[-1]
    return RingTime(sum(busy_ms), max(busy_ms))

"""Times several lazy workloads in interleaved rounds."""

from collections.abc import Callable, Hashable, Mapping
from statistics import median
from time import perf_counter
from typing import Any, TypeVar

import mlx.core as mx

_MAX_ROUNDS = 15
_MIN_FRACTION = 0.1  # of the measured time: the floor for work that is lost in MLX's overhead

Key = TypeVar("Key", bound=Hashable)
Work = Callable[[], Any]


def time_interleaved(works: Mapping[Key, Work], budget_s: float) -> dict[Key, float]:
    """The median milliseconds of each, over as many rounds as the budget allows.

    Between two turns of one piece, the others push its weights out of the processor's caches, as
    the rest of a step would. And a machine whose speed drifts slows all pieces alike.
    """
    times_ms: dict[Key, list[float]] = {key: [] for key in works}
    idle_ms, one = [], mx.array(1.0)
    deadline_s = perf_counter() + budget_s
    for _ in range(_MAX_ROUNDS):
        for key, work in works.items():
            times_ms[key].append(evaluation_ms(work))
            idle_ms.append(evaluation_ms(lambda: -one))
        if perf_counter() > deadline_s:
            break
    # A real step starts one evaluation for all its layers, not one for each component.
    typical_ms = {key: median(ms) for key, ms in times_ms.items()}
    return {key: max(ms - median(idle_ms), ms * _MIN_FRACTION) for key, ms in typical_ms.items()}


def evaluation_ms(work: Work) -> float:
    """Exclude graph building, which a worker overlaps with the previous step."""
    wanted = work()
    started_s = perf_counter()
    mx.eval(wanted)
    return (perf_counter() - started_s) * 1000

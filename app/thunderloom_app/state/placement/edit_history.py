"""Undo and redo for one model's plan draft."""

from collections import deque
from dataclasses import dataclass, field

from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan
from thunderloom_app.state.placement.pins import Pins

_MAX_UNDO_STEPS = 200


@dataclass(frozen=True)
class PlanConfig:
    """Everything that the user sets for a model on the board."""

    plan: Plan | None  # None means the best plan that the search finds
    workload: Workload
    pins: Pins = field(default_factory=dict)


class EditHistory:
    def __init__(self, edited: PlanConfig | None = None) -> None:
        self.edited = edited  # None means the running plan, or else the automatic one
        self.past: deque[PlanConfig] = deque(maxlen=_MAX_UNDO_STEPS)
        self.future: list[PlanConfig] = []

    def record(self, shown: PlanConfig, edited: PlanConfig) -> None:
        self.past.append(shown)
        self.future.clear()
        self.edited = edited

    def undo(self, shown: PlanConfig) -> None:
        self.future.append(shown)
        self.edited = self.past.pop()

    def redo(self, shown: PlanConfig) -> None:
        self.past.append(shown)
        self.edited = self.future.pop()

"""Keeps a serving Mac awake, and notices when serving is a burden on its owner."""

from collections.abc import Callable

from thunderloom.domain.node import Load, ReasonToFree
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.system import System

LASTING_PRESSURE_S = 30.0


async def stay_awake(
    system: System, is_serving: Callable[[], object], changes: ChangeNotifier
) -> None:
    """Prevent idle sleep whenever this Mac is serving. Runs until cancelled."""
    while await changes.until(is_serving):
        with system.kept_awake():
            await changes.until(lambda: not is_serving())


class PressureMonitor:
    """Tracks a reason to free this Mac: sustained memory pressure, or running on battery."""

    def __init__(self) -> None:
        self.reason: ReasonToFree | None = None
        self._pressure_since_s: float | None = None

    def observe(self, load: Load, now_s: float) -> None:
        if load.pressure not in ("warning", "critical"):
            self._pressure_since_s = None
        elif self._pressure_since_s is None:
            self._pressure_since_s = now_s
        since_s = self._pressure_since_s
        is_sustained = since_s is not None and now_s - since_s >= LASTING_PRESSURE_S
        self.reason = "memory" if is_sustained else "battery" if load.on_battery else None

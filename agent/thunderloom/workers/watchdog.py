"""Detects a suspended or stalled worker, or an expired lease, from outside the worker. Pure.

It counts checks and not elapsed time, so a delay or sleep of the agent itself is not a failure.
"""

from thunderloom.domain.problem import Problem
from thunderloom.protocol.worker import Failed

CHECK_INTERVAL_S = 1.0
RENEW_INTERVAL_S = 2.0
_MAX_UNRENEWED_CHECKS = 10
_MAX_SUSPENDED_CHECKS = 4


class Watchdog:
    def __init__(self, node: str, others: tuple[str, ...], timeout_factor: float) -> None:
        self._node = node
        self._others = others
        self._timeout_factor = timeout_factor
        self._allowed_s: float | None = None
        self._unrenewed = self._suspended = self._without_progress = 0

    def renew(self) -> None:
        self._unrenewed = 0

    def record_progress(self, allowed_s: float | None) -> None:
        """Record progress. The next must come within `allowed_s`; None means that it is idle."""
        self._allowed_s, self._without_progress = allowed_s, 0

    def check(self, is_suspended: bool) -> Failed | None:
        """Call once per interval. Returns the failure, if there is one."""
        node = self._node
        self._unrenewed += 1
        self._without_progress += 1
        self._suspended = self._suspended + 1 if is_suspended else 0
        if self._suspended >= _MAX_SUSPENDED_CHECKS:
            fix = "If no person or debugger paused it, report it with the diagnostics."
            return self._failed(f"The worker on {node} is suspended.", fix)
        if self._unrenewed > _MAX_UNRENEWED_CHECKS:
            cause = f"{node} stopped hearing from the Mac that coordinates the model."
            return self._failed(cause, "Check the network between them.", is_secondary=True)
        waited_s = self._without_progress * CHECK_INTERVAL_S
        if self._allowed_s is not None and waited_s > self._allowed_s * self._timeout_factor:
            between = f" and {', '.join(self._others)}" if self._others else ""
            cause = f"Work on {node}{between} has made no progress for {waited_s:.0f} s."
            fix = "Check the cables, and that no Mac is short of memory."
            return self._failed(cause, fix, is_secondary=bool(self._others))
        return None

    def _failed(self, cause: str, fix: str, is_secondary: bool = False) -> Failed:
        problem = Problem(code="worker", cause=cause, fix=fix, node=self._node)
        return Failed(problem=problem, is_secondary=is_secondary)

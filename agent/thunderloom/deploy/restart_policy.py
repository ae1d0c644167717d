"""The restart policy: what a deployment's recent faults call for. Pure: time is passed in."""

from collections import Counter
from math import inf

from thunderloom.deploy.replica import StartOptions
from thunderloom.planner.recovery import LONGEST_BACKOFF_S, backoff_s
from thunderloom.protocol.worker import Failed
from thunderloom.serving.router import MAX_CRASHES

_RESET_AFTER_S = 4 * LONGEST_BACKOFF_S
_MAX_TIMEOUT_SCALE = 64


class RestartPolicy:
    """Counts consecutive faults. A finished request or a long quiet period resets the count."""

    def __init__(self) -> None:
        self._faults: list[Failed] = []
        self._latest_s = -inf
        self._finished = 0

    def add(self, fault: Failed, now_s: float, finished_requests: int) -> None:
        if finished_requests != self._finished or now_s - self._latest_s > _RESET_AFTER_S:
            self._faults = []
        self._faults = [*self._faults[-63:], fault]
        self._latest_s, self._finished = now_s, finished_requests

    def clear(self) -> None:
        self._faults = []

    def wait_s(self, now_s: float) -> float:
        """The backoff that remains before the next restart."""
        return max(0.0, self._latest_s + backoff_s(len(self._faults)) - now_s)

    @property
    def is_crash_looping(self) -> bool:
        """Whether there have been more faults than one bad request could cause."""
        return len(self._faults) > MAX_CRASHES

    @property
    def unreliable_nodes(self) -> set[str]:
        """The Macs whose own workers keep failing."""
        own = (fault.problem for fault in self._faults if not fault.is_secondary)
        counts = Counter(problem.node for problem in own if problem.code != "unreachable")
        return {node for node, count in counts.items() if node and count > MAX_CRASHES}

    @property
    def suspects_network(self) -> bool:
        latest = self._faults[-1:]
        return any(fault.is_secondary or fault.problem.code == "unreachable" for fault in latest)

    @property
    def start_options(self) -> StartOptions:
        """Each further stall doubles the timeouts, in case the work was only slow."""
        stalls = sum(fault.is_secondary for fault in self._faults)
        scale = min(_MAX_TIMEOUT_SCALE, 2 ** max(0, stalls - 1))
        return StartOptions(
            internet=False, remeasure_links=self.suspects_network, timeout_scale=scale
        )

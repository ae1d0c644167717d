"""The restart policy: what a deployment's recent faults call for. Pure: time is passed in."""

from collections import Counter
from dataclasses import dataclass
from math import inf

from thunderloom.planner.recovery import LONGEST_BACKOFF_S, backoff_s
from thunderloom.protocol.worker import Failed
from thunderloom.serving.router import MAX_CRASHES

_RESET_AFTER_S = 4 * LONGEST_BACKOFF_S
_MAX_TIMEOUT_SCALE = 64


@dataclass(frozen=True)
class StartOptions:
    """How workers are started. After faults, `RestartPolicy` chooses more cautious values."""

    internet: bool = True  # whether files may be downloaded from the Hub
    remeasure_links: bool = False  # instead of using the latest measurements
    timeout_scale: float = 1.0  # multiplies the timeouts that detect a stall


@dataclass(frozen=True)
class RestartPolicy:
    """Counts consecutive faults. A finished request or a long quiet period resets the count."""

    _faults: tuple[Failed, ...] = ()
    _latest_s: float = -inf
    _finished: int = 0

    def after(self, fault: Failed, now_s: float, finished_requests: int) -> "RestartPolicy":
        is_fresh = finished_requests != self._finished or now_s - self._latest_s > _RESET_AFTER_S
        earlier = () if is_fresh else self._faults[-63:]
        return RestartPolicy((*earlier, fault), now_s, finished_requests)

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

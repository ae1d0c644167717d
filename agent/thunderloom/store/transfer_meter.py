"""A transfer's progress, rate and throttle. Pure: time is passed in."""

from collections import Counter, deque

THROTTLED_FRACTION = 0.1  # of a link's capacity, while a request is being served
THROTTLED_BYTES_PER_S = 5e6  # from the Hub, or over a link that has not been measured

_WINDOW_S = 5.0


class TransferMeter:
    def __init__(self) -> None:
        self.total_bytes = 0
        self.bytes_by_file: dict[str, int] = {}  # bytes on disk
        self.origins: Counter[str] = Counter()  # how many files are arriving from each
        self.gateways: set[str] = set()  # the Macs through which the Hub has sent any bytes
        self.is_throttled = False
        self.received_bytes = 0
        self._readings: deque[tuple[float, int]] = deque()
        self._next_read_s = 0.0

    @property
    def done_bytes(self) -> int:
        return min(self.total_bytes, sum(self.bytes_by_file.values()))

    @property
    def bytes_per_s(self) -> float | None:
        if len(self._readings) < 2:
            return None
        (then_s, before), (now_s, after) = self._readings[0], self._readings[-1]
        return (after - before) / (now_s - then_s) or None

    def receive(
        self, name: str, size_bytes: int, link_bytes_per_s: float | None, now_s: float
    ) -> float:
        """Count a chunk, and return the seconds to wait.

        All of a transfer's files share one throttle.
        """
        self.bytes_by_file[name] += size_bytes
        self.received_bytes += size_bytes
        if not self.is_throttled:
            return 0.0
        allowed_bytes_per_s = (
            THROTTLED_FRACTION * link_bytes_per_s if link_bytes_per_s else THROTTLED_BYTES_PER_S
        )
        self._next_read_s = max(self._next_read_s, now_s) + size_bytes / allowed_bytes_per_s
        return self._next_read_s - now_s

    def tick(self, now_s: float) -> None:
        self._readings.append((now_s, self.received_bytes))
        while self._readings[0][0] < now_s - _WINDOW_S:
            self._readings.popleft()

    def reset_rate(self) -> None:
        self._readings.clear()
        self.is_throttled = False

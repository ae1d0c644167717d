"""Coalesces many changes into a few redraws."""

import time
from collections.abc import Callable
from math import ceil

from PySide6.QtCore import QObject, QTimer

_GAP_MS = 12  # between any two throttles' actions, to leave time for painting


class Throttle(QTimer):
    """Runs `action` once, `interval_ms` after the first of any number of requests.

    Throttles that are due together take turns, so that no frame does the work of them all.
    """

    _free_at_s = 0.0

    def __init__(self, parent: QObject, interval_ms: int, action: Callable[[], object]) -> None:
        super().__init__(parent, singleShot=True)
        self._interval_ms = interval_ms
        self._action = action
        self.timeout.connect(self._act)

    def request(self) -> None:
        if not self.isActive():
            self.start(self._interval_ms)

    def _act(self) -> None:
        if (wait_s := Throttle._free_at_s - time.monotonic()) > 0:
            self.start(ceil(wait_s * 1000))
        else:
            self._action()
            Throttle._free_at_s = time.monotonic() + _GAP_MS / 1000

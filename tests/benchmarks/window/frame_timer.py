"""Times the GUI thread with a 1 ms timer: whatever blocks the thread delays the next tick."""

import gc
import time
from dataclasses import dataclass, field

import numpy as np
from PySide6.QtCore import QEvent, QObject, Qt, QTimer

HEADING = """\
| While | Frames | Median frame | 95% of frames | Longest block | Longest collection |
|---|--:|--:|--:|--:|--:|"""


@dataclass
class SceneTimes:
    name: str
    frames_ms: list[float] = field(default_factory=list)
    block_ms: float = 0.0
    gc_ms: float = 0.0

    @classmethod
    def total(cls, scene_times):
        frames_ms = [ms for scene in scene_times for ms in scene.frames_ms]
        longest = (
            max(scene.block_ms for scene in scene_times),
            max(scene.gc_ms for scene in scene_times),
        )
        return cls("All of these", frames_ms, *longest)

    @property
    def p95_ms(self):
        return np.percentile(self.frames_ms, 95)

    def __str__(self):
        times_ms = np.median(self.frames_ms), self.p95_ms, self.block_ms, self.gc_ms
        cells = self.name, f"{len(self.frames_ms):,}", *(f"{ms:.1f} ms" for ms in times_ms)
        return f"| {' | '.join(cells)} |"


class FrameTimer(QObject):
    """A block is the time between two ticks.

    A frame is a block in which the window painted, plus the one before it, in which the change
    was made, unless that painted too.
    """

    def __init__(self, window, clock):
        super().__init__(window)
        self.scene_times = []
        self._clock, self._tick_s = clock, clock()
        self._has_painted, self._before_ms, self._gc_started_s = False, 0.0, 0.0
        self._timer = QTimer(self, interval=1, timerType=Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)
        self._timer.start()
        window.installEventFilter(self)
        gc.callbacks.append(self._on_gc)

    def start(self, name):
        self.scene_times.append(SceneTimes(name))
        self._tick_s = self._clock()

    def eventFilter(self, _, event):
        self._has_painted |= event.type() == QEvent.Type.UpdateRequest
        return False

    def _tick(self):
        now_s = self._clock()
        block_ms, self._tick_s = (now_s - self._tick_s) * 1000, now_s
        for scene in self.scene_times[-1:]:
            scene.block_ms = max(scene.block_ms, block_ms)
            if self._has_painted:
                scene.frames_ms.append(self._before_ms + block_ms)
        self._before_ms, self._has_painted = 0.0 if self._has_painted else block_ms, False

    def _on_gc(self, phase, _):
        """Time a garbage collection on any thread, since it holds the GIL."""
        now_s = time.thread_time()
        if phase == "stop" and self.scene_times:
            scene = self.scene_times[-1]
            scene.gc_ms = max(scene.gc_ms, (now_s - self._gc_started_s) * 1000)
        self._gc_started_s = now_s

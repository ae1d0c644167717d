"""Writes entries in a thread of its own, within the cache's limit and a limit on wear."""

import os
import shutil
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import MB
from thunderloom.engine.disk_cache.files import Pieces, write_parts
from thunderloom.protocol.prefix_folder import PrefixFolder

_BACKLOG_BYTES = 256 * MB
_REFILLS_A_DAY = 4  # a worker writes at most this many times the limit in a day
_WRITERS = 8  # local nodes may share the folder, so each takes this part of the room that it saw
_FULL, _TRIMMED = 0.95, 0.8  # of the limit
_HEADER_BYTES_A_PART = 64


class EntryWriter:
    def __init__(self, folder: PrefixFolder, now_s: Callable[[], float] = time.monotonic) -> None:
        self.folder, self._now_s = folder, now_s
        self._jobs: deque[tuple[Callable[[], None], int]] = deque()  # the first is being done
        self._changed = threading.Condition()
        self._limit_bytes = self._room_bytes = 0
        self._wear_bytes, self._worn_s = 0.0, now_s()
        threading.Thread(target=self._work, daemon=True).start()

    def await_room(self, timeout_s: float) -> bool:
        """False if the disk is still behind. A cache is never worth stalling replies for long."""
        with self._changed:
            return self._changed.wait_for(
                lambda: sum(size for _, size in self._jobs) < _BACKLOG_BYTES, timeout_s
            )

    def write(self, entry: str, parts: Mapping[str, Pieces], place: int) -> None:
        """`place` counts the entries of this size that it is useless without."""
        size = sum(_HEADER_BYTES_A_PART + sum(map(len, pieces)) for pieces in parts.values())
        self._add(partial(self._write, entry, parts, size, place), size)

    def mark_used(self, entries: Sequence[str]) -> None:
        """Each is useless without those before it, so those count as more recently used."""
        self._add(partial(self._touch, entries), 0)

    def flush(self, timeout_s: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._jobs, timeout_s)

    def _add(self, job: Callable[[], None], size: int) -> None:
        with self._changed:
            self._jobs.append((job, size))
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs)
            try:
                self._jobs[0][0]()
            except (OSError, ThunderloomError):  # a full disk, or a folder that was just deleted
                traceback.print_exc(limit=0)
            with self._changed:
                self._jobs.popleft()
                self._changed.notify_all()

    def _write(self, entry: str, parts: Mapping[str, Pieces], size: int, place: int) -> None:
        limit, now_s = self.folder.limit_bytes(), self._now_s()
        refilled = (now_s - self._worn_s) / 86_400 * _REFILLS_A_DAY * limit
        self._wear_bytes, self._worn_s = max(0.0, self._wear_bytes - refilled), now_s
        if (
            place + 1
        ) * size > _TRIMMED * limit or self._wear_bytes + size > _REFILLS_A_DAY * limit:
            return
        if size > self._room_bytes or limit != self._limit_bytes:
            self._limit_bytes, self._room_bytes = limit, self._make_room(limit, size)
        if size <= self._room_bytes:
            self._room_bytes -= size
            self._wear_bytes += size
            write_parts(self.folder.create(entry), parts)

    def _make_room(self, limit: int, size: int) -> int:
        """The cache also takes at most half of what would be free without it."""
        used = self.folder.used_bytes()
        limit = min(limit, (shutil.disk_usage(self.folder.path.parent).free + used) // 2)
        if size > _TRIMMED * limit:
            return 0
        if used + size > _FULL * limit:
            used = self.folder.trim(int(_TRIMMED * limit) - size)
        return max(size, (limit - used) // _WRITERS)

    def _touch(self, entries: Sequence[str]) -> None:
        now_ns = time.time_ns()
        for place, entry in enumerate(entries):
            with suppress(FileNotFoundError):
                os.utime(self.folder.path / entry, ns=(now_ns, now_ns - 1000 * place))

"""Watches the links under the models that this Mac coordinates, and probes one that seems slow."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import NamedTuple

from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Link
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.network.collapse import paths_in_use, slowdowns
from thunderloom.protocol.peer import CHECK_PATH, CheckPath

_SLOW = 3.0  # times as slow as predicted
_WORSE = 2.0  # times as slow as when a probe last found the path sound
_STALLED_S = 3.0  # without a finished step. A long prefill chunk looks the same.
_INTERVAL_S, _LONGEST_INTERVAL_S = 8.0, 64.0  # between probes of a path
_POLL_S = 0.5


class _Probe(NamedTuple):
    ended_s: float
    slowdown: float  # that led to it
    interval_s: float  # until the next, unless the path gets worse

    def allows(self, slowdown: float, now_s: float) -> bool:
        is_worse = slowdown == inf or slowdown > _WORSE * self.slowdown
        return now_s > self.ended_s + (_INTERVAL_S if is_worse else self.interval_s)


class LinkWatcher:
    def __init__(self, status: Callable[[], Status], peers: Peers, changes: ChangeNotifier) -> None:
        self._status = status
        self._peers = peers
        self._changes = changes
        self._reports: dict[str, tuple[object, float]] = {}  # by deployment: the latest, and when
        self._probes: dict[Link, _Probe] = {}

    async def run(self) -> None:
        while True:
            await self._changes.until(self._any_due, _POLL_S if self._reports else None)
            for path, slowdown in self._due().items():
                earlier, is_sound = self._probes.get(path), await self._is_sound(path)
                interval_s = 2 * earlier.interval_s if earlier and is_sound else _INTERVAL_S
                interval_s = min(interval_s, _LONGEST_INTERVAL_S)
                self._probes[path] = _Probe(time.monotonic(), slowdown, interval_s)

    def _any_due(self) -> bool:
        """Also true when a model starts to answer, since a stall comes with no notification."""
        was_idle = not self._reports
        return bool(self._due() or (was_idle and self._reports))

    def _due(self) -> dict[Link, float]:
        status, now_s = self._status(), time.monotonic()
        probes = self._probes = {p: each for p, each in self._probes.items() if p in status.paths}
        return {
            path: slowdown
            for path, slowdown in self._suspects(status, now_s)
            if path.kind != "loopback"
            and (path not in probes or probes[path].allows(slowdown, now_s))
        }

    def _suspects(self, status: Status, now_s: float) -> Iterator[tuple[Link, float]]:
        earlier, self._reports = self._reports, {}
        for item in status.deployments:
            if item.coordinator != status.this_mac.name or item.state != "ready":
                continue
            for path, slowdown in slowdowns(item, status):
                if slowdown > _SLOW and (item.is_answering or path not in self._probes):
                    yield path, slowdown
            if item.is_answering and item.transports:
                report, since_s = earlier.get(item.id, (None, now_s))
                since_s = since_s if report == item.tallies else now_s
                self._reports[item.id] = item.tallies, since_s
                if now_s > since_s + _STALLED_S:
                    yield from ((path, inf) for path in paths_in_use(item, status))

    async def _is_sound(self, path: Link) -> bool:
        request = CheckPath(target=self._peers.id_of(path.target) or "", address=path.address)
        # A Mac that cannot be reached ends the deployment's workers.
        with suppress(ThunderloomError):
            return await self._peers.endpoint_by_name(path.source).call(CHECK_PATH, request)
        return False

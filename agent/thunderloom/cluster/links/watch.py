"""Watches the links under the models that this Mac coordinates, and probes one that seems slow."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Link
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.network.collapse import paths_in_use, slowdowns
from thunderloom.protocol.peer import CHECK_PATH, CheckPath

_SLOW = 3.0  # times as slow as predicted, and as when a probe last found the path sound
_STALLED_S = 3.0  # without a finished step. A long prefill chunk looks the same.
_PROBE_INTERVAL_S = 10.0  # for each path
_POLL_S = 0.5


class LinkWatcher:
    def __init__(self, status: Callable[[], Status], peers: Peers, changes: ChangeNotifier) -> None:
        self._status = status
        self._peers = peers
        self._changes = changes
        self._reports: dict[str, tuple[object, float]] = {}  # by deployment: the latest, and when
        self._probed_s: dict[Link, float] = {}
        self._usual: dict[Link, float] = {}  # the greatest slowdown at which a path was sound

    async def run(self) -> None:
        while True:
            await self._changes.until(self._any_due, _POLL_S if self._reports else None)
            for path, slowdown in self._due().items():
                if await self._is_sound(path):
                    self._usual[path] = max(slowdown, self._usual.get(path, 1.0))
                self._probed_s[path] = time.monotonic()

    def _any_due(self) -> bool:
        """Also true when a model starts to answer, since a stall comes with no notification."""
        was_idle = not self._reports
        return bool(self._due() or (was_idle and self._reports))

    def _due(self) -> dict[Link, float]:
        status, now_s = self._status(), time.monotonic()
        self._probed_s = {p: s for p, s in self._probed_s.items() if now_s < s + _PROBE_INTERVAL_S}
        self._usual = {path: each for path, each in self._usual.items() if path in status.paths}
        return {
            path: slowdown
            for path, slowdown in self._suspects(status, now_s)
            if path.kind != "loopback" and path not in self._probed_s
        }

    def _suspects(self, status: Status, now_s: float) -> Iterator[tuple[Link, float]]:
        earlier, self._reports = self._reports, {}
        for item in status.deployments:
            if item.coordinator != status.this_mac.name or item.state != "ready":
                continue
            for path, slowdown in slowdowns(item, status):
                if slowdown > _SLOW * self._usual.get(path, 1.0):
                    yield path, slowdown
            if item.is_answering and item.transports:
                report, since_s = earlier.get(item.id, (None, now_s))
                since_s = since_s if report == item.tallies else now_s
                self._reports[item.id] = item.tallies, since_s
                if now_s > since_s + _STALLED_S:
                    yield from ((path, 1.0) for path in paths_in_use(item, status))

    async def _is_sound(self, path: Link) -> bool:
        request = CheckPath(target=self._peers.id_of(path.target) or "", address=path.address)
        # A Mac that cannot be reached ends the deployment's workers.
        with suppress(ThunderloomError):
            return await self._peers.endpoint_by_name(path.source).call(CHECK_PATH, request)
        return False

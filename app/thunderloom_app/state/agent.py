"""The connection to this Mac's agent, and the latest cluster status that it sent."""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from PySide6.QtCore import Signal

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.launch.coalition import bound_agent
from thunderloom.protocol.home import Home
from thunderloom_app.state.background import (
    BackgroundJob,
    BackgroundRunner,
    OnProblems,
    Problems,
    ignore,
)
from thunderloom_app.state.mac_source import MacSource
from thunderloom_app.state.throttle import Throttle

if TYPE_CHECKING:
    from thunderloom.launch.connect import AgentConnection
    from thunderloom.protocol.client import Client

T = TypeVar("T")

_MIN_UPTIME_S = 60.0  # an agent that crashes sooner would only crash again

_LOAD_UPDATE_MS = 500
_STOPPED = Problem(
    code="no_agent",
    cause="Thunderloom's agent on this Mac has stopped.",
    fix="Start it again to reach your Macs and models.",
)


class AgentState(MacSource):
    """Starts or finds the agent, watches its status, and runs client calls in the background."""

    connected = Signal()

    def __init__(self, background: BackgroundRunner, home: Home, local_nodes: int) -> None:
        super().__init__()
        self.phase: Literal["starting", "connected", "lost"] = "starting"
        self.problems: Problems = ()
        self._background = background
        self._home = home
        self._local_nodes = local_nodes
        self._connection: AgentConnection | None = None
        self._connected_at_s = 0.0
        self._reconnect_job = BackgroundJob()
        self._latest = Status()
        self._load_throttle = Throttle(self, _LOAD_UPDATE_MS, self._publish)
        background.closed.connect(self._load_throttle.stop)

    @property
    def temporary(self) -> bool:
        """Whether the nodes, and so their deployments, end with this process."""
        return self._connection is not None and self._connection.temporary

    @property
    def ends_with_app(self) -> bool:
        return bound_agent(self._home) is not None

    def start(self) -> None:
        self._reconnect_job.cancel()
        self.phase, self.problems = "starting", ()
        self._background.stream(self._watch, self._update, self._on_disconnect)
        self.changed.emit()

    def stop(self, done: Callable[[], object], failed: OnProblems) -> None:
        self.call(lambda client: client.shut_down(), lambda _: done(), failed)

    def call(
        self,
        request: Callable[[Client], Awaitable[T]],
        done: Callable[[T], object],
        failed: OnProblems,
    ) -> BackgroundJob:
        return self._background.run(lambda: request(self._client()), done, failed)

    def stream(
        self,
        request: Callable[[Client], AsyncGenerator[T, None]],
        each: Callable[[T], object],
        ended: OnProblems,
    ) -> BackgroundJob:
        return self._background.stream(lambda: request(self._client()), each, ended)

    def describe(
        self, model: str, done: Callable[[ModelSpec], object], failed: OnProblems
    ) -> BackgroundJob:
        return self.call(lambda client: client.describe(model), done, failed)

    def _client(self) -> Client:
        connection = self._connection
        if connection is None:
            raise ThunderloomError(_STOPPED)
        return connection.client

    async def _watch(self) -> AsyncGenerator[tuple[AgentConnection, Status, bool], None]:
        # The HTTP client is slow to import, and the window must not wait for it.
        from thunderloom.launch.connect import connect

        async with (
            connect(self._home, self._local_nodes, keep_running=True) as connection,
            aclosing(connection.client.watch()) as statuses,
        ):
            before = None
            async for status in statuses:
                stable = _without_load(status)
                yield connection, status, stable == before
                before = stable

    def _update(self, update: tuple[AgentConnection, Status, bool]) -> None:
        self._connection, self._latest, only_load_changed = update
        if only_load_changed:
            self._load_throttle.request()
        else:
            self._publish()

    def _publish(self) -> None:
        is_first = self.phase != "connected"
        self._load_throttle.stop()
        self.phase, self.status = "connected", self._latest
        self.changed.emit()
        if is_first:
            self._connected_at_s = time.monotonic()
            self.connected.emit()

    def _on_disconnect(self, problems: Problems) -> None:
        was_stable = (
            self.phase == "connected" and time.monotonic() > self._connected_at_s + _MIN_UPTIME_S
        )
        self.problems = problems if problems and self.phase == "starting" else (_STOPPED,)
        self.phase, self.status, self._connection = "lost", Status(), None
        self._load_throttle.stop()
        self.changed.emit()
        if not self._local_nodes:
            self._reconnect_job = self._background.run(
                lambda: self._await_reconnect(was_stable), lambda _: self.start(), ignore
            )

    async def _await_reconnect(self, was_stable: bool) -> None:
        """Wait for an agent to appear, unless the last one crashed after a stable run.

        One that was stopped on purpose has removed its contact file, and is not restarted.
        """
        from thunderloom.launch.connect import await_agent

        if not (was_stable and self._home.contact()):
            await await_agent(self._home)


def _without_load(status: Status) -> str:
    """The status without loads and engine stats, which change many times a second when busy."""
    volatile: dict[str, Any] = {
        "nodes": {"__all__": {"load"}},
        "deployments": {"__all__": {"tallies"}},
    }
    volatile["history"] = {"deployments": True, "measurements": True}  # it has a revision
    return status.model_dump_json(exclude=volatile)

"""Runs a benchmark of one deployment, and holds its progress and report."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from thunderloom.bench.report import BenchmarkProgress, BenchmarkReport
from thunderloom.bench.settings import BenchmarkSettings
from thunderloom.domain.deployment import Deployment
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client


class BenchmarkRunner(QObject):
    changed = Signal()

    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self.settings = BenchmarkSettings()
        self.progress: BenchmarkProgress | None = None  # while it runs
        self.report: BenchmarkReport | None = None
        self.problems: Problems = ()
        self._agent = agent
        self._job = BackgroundJob()

    def start(self, deployment: Deployment) -> None:
        self.clear()
        self.progress = BenchmarkProgress("Waiting for the model", 0)
        events = partial(_events, deployment.id, self.settings)
        self._job = self._agent.stream(events, self._update, self._end)
        self.changed.emit()

    def clear(self) -> None:
        """Drop the last result, and cancel a running benchmark."""
        self._job.cancel()
        self.progress, self.report, self.problems = None, None, ()

    def _update(self, event: BenchmarkProgress | BenchmarkReport) -> None:
        if isinstance(event, BenchmarkProgress):
            self.progress = event
        else:
            self.progress, self.report = None, event
        self.changed.emit()

    def _end(self, problems: Problems) -> None:
        self.progress, self.problems = None, problems
        self.changed.emit()


def _events(
    deployment_id: str, settings: BenchmarkSettings, client: Client
) -> AsyncGenerator[BenchmarkProgress | BenchmarkReport, None]:
    # Imported late: it pulls in the HTTP client, which would delay the window's start.
    from thunderloom.bench.benchmark import benchmark

    return benchmark(client, deployment_id, settings)

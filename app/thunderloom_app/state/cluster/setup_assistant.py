"""The set-up assistant: finds problems on every Mac, and applies or undoes fixes on this one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Literal

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.setup import Finding, Remedy, Undo
from thunderloom.planner.setup.findings import setup_findings
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems
from thunderloom_app.state.cluster.local_network import raise_local_network_prompt

if TYPE_CHECKING:
    from thunderloom.protocol.client import Client

SetupPhase = Literal["checking", "prompting"]


class SetupState(QObject):
    changed = Signal()

    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self.phase: SetupPhase | None = None
        self.undos: tuple[Undo, ...] = ()
        self.problems: Problems = ()
        self._agent = agent
        self._job: BackgroundJob | None = None
        agent.changed.connect(self.changed)

    @property
    def findings(self) -> list[Finding]:
        return setup_findings(self._agent.status.nodes)

    def is_here(self, finding: Finding) -> bool:
        node = self._agent.status.node(finding.node)
        return node is not None and node.this_mac

    def check(self) -> None:
        raise_local_network_prompt()
        self._start("checking", lambda client: client.review_setup())

    def apply(self, remedy: Remedy) -> None:
        self._start("prompting", lambda client: client.apply_remedy(remedy))

    def undo(self, undo: Undo) -> None:
        self._start("prompting", lambda client: client.undo_remedy(undo))

    def cancel(self) -> None:
        """Cancel the running call, which also closes an open password prompt."""
        if self._job:
            self._job.cancel()

    def _start(
        self,
        phase: SetupPhase,
        request: Callable[[Client], Awaitable[tuple[Undo, ...]]],
        problems: Problems = (),
    ) -> None:
        self.cancel()
        self.phase, self.problems = phase, problems
        self._job = self._agent.call(request, self._done, self._failed)
        self.changed.emit()

    def _done(self, undos: tuple[Undo, ...]) -> None:
        self.phase, self.undos = None, undos
        self.changed.emit()

    def _failed(self, problems: Problems) -> None:
        if self.phase == "prompting":  # a partly applied fix may have left something to undo
            self._start("checking", lambda client: client.review_setup(), problems)
        else:
            self.phase, self.problems = None, self.problems or problems
            self.changed.emit()

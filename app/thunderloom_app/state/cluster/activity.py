"""The cluster's recent events, for the Activity screen and the marks on the plots."""

from pathlib import Path

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.activity import MAX_EVENTS, ActivityEvent
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, OnProblems, Problems
from thunderloom_app.state.files import export_bytes


class ActivityState(QObject):
    """Keeps its events while the agent is disconnected. A new stream replaces them."""

    changed = Signal()

    def __init__(self, agent: AgentState, background: BackgroundRunner) -> None:
        super().__init__()
        self.events: tuple[ActivityEvent, ...] = ()  # oldest first
        self.is_known = False  # until the first batch arrives
        self.problems: Problems = ()  # why the stream ended
        self.is_exporting = False
        self._agent = agent
        self._background = background
        self._job = BackgroundJob()
        self._is_first_batch = True
        agent.connected.connect(self.follow)

    def follow(self) -> None:
        """Restart the event stream. Called whenever the agent connects."""
        self._job.cancel()
        self._is_first_batch = True
        self._job = self._agent.stream(
            lambda client: client.activity(), self._on_batch, self._on_end
        )

    def matching(self, query: str, only_problems: bool) -> list[ActivityEvent]:
        """The events that contain every word of `query`, newest first."""
        words = query.casefold().split()

        def matches(event: ActivityEvent) -> bool:
            text = f"{event.title} {event.cause} {event.fix} {event.node or ''}".casefold()
            return (event.is_problem or not only_problems) and all(word in text for word in words)

        return list(filter(matches, reversed(self.events)))

    def export_diagnostics(self, path: Path, failed: OnProblems) -> None:
        def write(archive: bytes) -> None:
            self._set_exporting(False)
            export_bytes(self._background, path, lambda: archive, failed)

        def fail(problems: Problems) -> None:
            self._set_exporting(False)
            failed(problems)

        self._set_exporting(True)
        self._agent.call(lambda client: client.diagnostics(), write, fail)

    def _set_exporting(self, is_exporting: bool) -> None:
        self.is_exporting = is_exporting
        self.changed.emit()

    def _on_batch(self, batch: tuple[ActivityEvent, ...]) -> None:
        earlier = () if self._is_first_batch else self.events
        merged = sorted((*earlier, *batch), key=lambda event: event.time_s)
        self.events = tuple(merged[-MAX_EVENTS:])
        self.is_known, self.problems, self._is_first_batch = True, (), False
        self.changed.emit()

    def _on_end(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()

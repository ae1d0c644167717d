"""Profiles one model on each Mac, and holds the progress and results.

A finished profile also reaches `Node.speeds` in the status, where the predictor reads it.
"""

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.problem import Problem
from thunderloom.domain.profile import (
    DEFAULT_CONTEXT_TOKENS,
    Profile,
    ProfileRequest,
    ProfileUpdate,
)
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundJob, Problems


class ProfileRunner(QObject):
    changed = Signal()

    def __init__(self, agent: AgentState) -> None:
        super().__init__()
        self.model: str | None = None
        self.context_tokens = DEFAULT_CONTEXT_TOKENS
        self.is_running = False
        self.news: dict[str, ProfileUpdate] = {}  # the latest update from each Mac
        self._refusal: Problems = ()
        self._agent = agent
        self._job = BackgroundJob()

    @property
    def finished(self) -> dict[str, Profile]:
        return {node: news.profile for node, news in self.news.items() if news.profile}

    @property
    def problems(self) -> Problems:
        failures: list[Problem] = [news.problem for news in self.news.values() if news.problem]
        return (*self._refusal, *failures)

    @property
    def fraction(self) -> float:
        done = [1.0 if news.is_last else news.fraction or 0.0 for news in self.news.values()]
        return sum(done) / max(1, sum(node.online for node in self._agent.status.nodes))

    def profile(self, model: str, *, again: bool = False) -> None:
        """Profile on every online Mac. Unless `again` is set, cached profiles return at once."""
        self.choose(model, self.context_tokens)
        request = ProfileRequest(model=model, context_tokens=self.context_tokens, again=again)
        self._job = self._agent.stream(
            lambda client: client.profile(request), self._on_update, self._on_end
        )
        self.is_running = True
        self.changed.emit()

    def choose(self, model: str | None, context_tokens: int) -> None:
        """Set what to profile next, and drop the results for the previous choice."""
        self.model, self.context_tokens, self.news = model, context_tokens, {}
        self.cancel()

    def cancel(self) -> None:
        self._job.cancel()
        self._on_end(())

    def _on_update(self, news: ProfileUpdate) -> None:
        self.news[news.node] = news
        self.changed.emit()

    def _on_end(self, problems: Problems) -> None:
        self.is_running, self._refusal = False, problems
        self.news = {node: news for node, news in self.news.items() if news.is_last}
        self.changed.emit()

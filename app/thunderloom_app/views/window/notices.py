"""The notices above every screen: updates, agent and file problems, and offered plan changes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from thunderloom_app.state.app_state import AppState
from thunderloom_app.views.controls.notice import Notice, NoticeList


class WindowNotices(NoticeList):
    def __init__(self, state: AppState, reopen: Callable[[], object]) -> None:
        super().__init__()
        self._state = state
        self._reopen = reopen
        self._files = state.preferences, state.layout, state.saved_plans, state.planner.file
        self.setContentsMargins(10, 8, 10, 8)
        for source in (state.agent, state.installation, state.offers, *self._files):
            source.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        self.set_items(self._collect_notices())

    def _collect_notices(self) -> Iterator[Notice]:
        state = self._state
        if state.installation.is_replaced:
            effect = "Reopen it to use the new version. Your Macs, models, plans and chats stay."
            yield Notice("accent", "Thunderloom has been updated.", effect, "Reopen", self._reopen)
        else:
            for problem in state.agent.problems:
                yield Notice("danger", problem.cause, problem.fix, "Start Again", state.agent.start)
        for file in self._files:
            yield from (Notice.from_problem(problem, "warning") for problem in file.problems)
        for offer in state.offers.pending:
            notice = Notice("warning", offer.reason, offer.effect, offer.action, offer.accept)
            decline = partial(state.offers.decline, offer)
            yield (
                notice if offer.is_blocking else replace(notice, severity="accent", dismiss=decline)
            )

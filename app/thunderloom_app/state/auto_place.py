"""Auto-place: replaces the plan draft with the best plan that the search finds."""

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.problem import Problem
from thunderloom.domain.speed import Goal
from thunderloom.planner.search import Option, Strategy
from thunderloom_app.state.draft import Draft
from thunderloom_app.state.edit_history import PlanConfig


class AutoPlace(QObject):
    changed = Signal()
    goal_chosen = Signal(str)  # carries the goal

    def __init__(self, draft: Draft) -> None:
        super().__init__()
        self.is_waiting = False
        self.placed: Option | None = None  # the plan that it chose, until the next edit
        self.refusal: Problem | None = None
        self._draft = draft
        self._strategy: Strategy | None = None
        self._last_edit = self._edited()
        draft.changed.connect(self._on_plan_draft_changed)

    def place(self, strategy: Strategy | None = None) -> None:
        if placement := self._draft.placement:
            self._draft.search.update_exactly(placement.constraints, self._draft.goal, strategy)
            self.is_waiting, self._strategy = True, strategy
            self.placed = self.refusal = None
            self._on_plan_draft_changed()

    def aim(self, goal: Goal) -> None:
        self._draft.set_goal(goal)
        self.goal_chosen.emit(goal)
        self.place()

    def longer_context(self, option: Option | None) -> int | None:
        """The longest context of `option`, if that is the goal and exceeds the current context."""
        placement = self._draft.placement
        longest = option.longest_context if option and self._draft.goal == "context" else None
        is_longer = placement and (longest or 0) > placement.layout.workload.context_tokens
        return longest if is_longer else None

    def take_context(self, tokens: int) -> None:
        if placement := self._draft.placement:
            workload = placement.layout.workload.model_copy(update={"context_tokens": tokens})
            self._draft.edit(placement.plan, workload)

    def dismiss(self) -> None:
        self.placed = self.refusal = None
        self.changed.emit()

    def _edited(self) -> tuple[str | None, PlanConfig | None]:
        return self._draft.model, self._draft.history.edited

    def _on_plan_draft_changed(self) -> None:
        """Apply the search's result once it arrives, unless the user has edited the plan since."""
        search = self._draft.search
        if self._edited() != self._last_edit:
            self._last_edit = self._edited()
            self.is_waiting, self.placed, self.refusal = False, None, None
        if self.refusal not in search.found.values():
            self.refusal = None
        if self.is_waiting and self._strategy not in search.pending:
            self.is_waiting = False
            result = search.found.get(self._strategy)
            if isinstance(result, Problem):
                self.refusal = result
            elif result:
                self._draft.edit(result[0].plan)
                self.placed = None if self._strategy else result[0]
        self.changed.emit()

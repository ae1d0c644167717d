"""Auto-place: replaces the plan draft with the best plan that the search finds."""

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.problem import Problem
from thunderloom.domain.speed import Goal
from thunderloom.planner.search import AssessedPlan, Strategy
from thunderloom_app.state.placement.edit_history import PlanConfig
from thunderloom_app.state.placement.plan_draft import PlanDraft


class AutoPlace(QObject):
    changed = Signal()
    goal_chosen = Signal(str)  # carries the goal

    def __init__(self, plan_draft: PlanDraft) -> None:
        super().__init__()
        self.is_waiting = False
        self.placed: AssessedPlan | None = None  # the plan that it chose, until the next edit
        self.refusal: Problem | None = None
        self._plan_draft = plan_draft
        self._strategy: Strategy | None = None
        self._last_edit = self._edited()
        plan_draft.changed.connect(self._on_plan_draft_changed)

    def place(self, strategy: Strategy | None = None) -> None:
        if placement := self._plan_draft.placement:
            self._plan_draft.search.update_exactly(
                placement.constraints, self._plan_draft.goal, strategy
            )
            self.is_waiting, self._strategy = True, strategy
            self.placed = self.refusal = None
            self._on_plan_draft_changed()

    def spread(self) -> None:
        """Use every Mac, whether or not that is faster."""
        self._plan_draft.edit(self._plan_draft.search.spread)

    def choose_goal(self, goal: Goal) -> None:
        self._plan_draft.set_goal(goal)
        self.goal_chosen.emit(goal)
        self.place()

    def longer_context(self, option: AssessedPlan | None) -> int | None:
        """The longest context of `option`, if that is the goal and exceeds the current context."""
        placement = self._plan_draft.placement
        longest = option.longest_context if option and self._plan_draft.goal == "context" else None
        is_longer = placement and (longest or 0) > placement.config.workload.context_tokens
        return longest if is_longer else None

    def use_context(self, tokens: int) -> None:
        if placement := self._plan_draft.placement:
            workload = placement.config.workload.model_copy(update={"context_tokens": tokens})
            self._plan_draft.edit(placement.plan, workload)

    def dismiss(self) -> None:
        self.placed = self.refusal = None
        self.changed.emit()

    def _edited(self) -> tuple[str | None, PlanConfig | None]:
        return self._plan_draft.model, self._plan_draft.history.edited

    def _on_plan_draft_changed(self) -> None:
        """Apply the search's result once it arrives, unless the user has edited the plan since."""
        search = self._plan_draft.search
        if self._edited() != self._last_edit:
            self._last_edit = self._edited()
            self.is_waiting, self.placed, self.refusal = False, None, None
        if self.refusal not in search.results.values():
            self.refusal = None
        if self.is_waiting and self._strategy not in search.pending:
            self.is_waiting = False
            result = search.results.get(self._strategy)
            if isinstance(result, Problem):
                self.refusal = result
            elif result:
                self._plan_draft.edit(result[0].plan)
                self.placed = None if self._strategy else result[0]
        self.changed.emit()

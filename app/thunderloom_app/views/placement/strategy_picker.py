"""The control that picks Pipeline, Tensor, Hybrid or Copies, and says why one is unavailable."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom.planner.search import Strategy
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.controls.segmented_control import SegmentBar, SegmentButton

_PURPOSES = {
    Strategy.PIPELINE: "Each Mac holds its own layers. Sends the least over the links.",
    Strategy.TENSOR: "All Macs work on every layer at once. Needs fast links.",
    Strategy.HYBRID: "Pairs of Macs share layers, and the pairs form a pipeline.",
    Strategy.COPIES: "Several whole copies, to serve several requests at once.",
}


class StrategyPicker(SegmentBar):
    def __init__(self, editor: PlanEditor) -> None:
        self.segments = {
            strategy: SegmentButton(strategy.title(), partial(editor.auto_place.place, strategy))
            for strategy in Strategy
        }
        super().__init__("Parallelism", self.segments.values())
        self._plan_draft = editor.plan_draft
        editor.plan_draft.changed.connect(self._refresh)
        self._refresh()

    def populate_menu(self, menu: QMenu) -> None:
        for strategy, segment in self.segments.items():
            item = add_item(menu, segment.caption, segment.click, checked=segment.chosen)
            item.setEnabled(self.isEnabled())
            if problem := self._plan_draft.search.problem_for(strategy):
                item.setText(f"{segment.caption} (unavailable)")
                item.setToolTip(plain_tooltip(str(problem)))

    def _refresh(self) -> None:
        placement = self._plan_draft.placement
        self.setEnabled(placement is not None)
        for strategy, segment in self.segments.items():
            problem = self._plan_draft.search.problem_for(strategy)
            segment.available = problem is None
            segment.chosen = placement is not None and Strategy.of(placement.plan) is strategy
            explanation = str(problem or _PURPOSES[strategy])
            segment.setToolTip(plain_tooltip(explanation))
            segment.setAccessibleDescription("Selected. " * segment.chosen + explanation)
        self.update()

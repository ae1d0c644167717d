"""The plan search's results, best first. Clicking one puts it on the board."""

from functools import partial

from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QPaintEvent, QPen
from PySide6.QtWidgets import QSizePolicy, QWidget

from thunderloom.domain.plan import Plan, describe_plan
from thunderloom.planner.comparison import plan_title
from thunderloom.planner.search import AssessedPlan
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.state.placement.prediction_text import (
    GOAL_TITLES,
    goal_score,
    other_scores,
)
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label, plain_tooltip
from thunderloom_app.views.controls.layouts import column
from thunderloom_app.views.placement.strip_painting import paint_miniature
from thunderloom_app.views.theme.colours import blend, colours
from thunderloom_app.views.theme.painting import RIGHT, Canvas, focus_ring

_ROW_PX = 64


class PlanRow(Button):
    def __init__(self, plan_draft: PlanDraft, plan: Plan) -> None:
        super().__init__(plan_title(plan), partial(plan_draft.edit, plan))
        self.merit = self.others = ""
        self._fits = True
        self._plan_draft = plan_draft
        self._plan = plan
        self.setToolTip(plain_tooltip(describe_plan(plan)))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def present(self, option: AssessedPlan) -> None:
        goal = self._plan_draft.goal
        self.merit, self.others = goal_score(option, goal), other_scores(option, goal)
        self._fits = not option.problems
        self.setAccessibleDescription(
            join_with_dots(self.merit, self.others, describe_plan(self._plan))
        )
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(0, _ROW_PX)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, placement = colours(), self._plan_draft.placement
        is_shown = placement is not None and placement.plan == self._plan
        edge = focus_ring(self) or (QPen(theme.accent, 1.5) if is_shown else theme.line)
        line = QRectF(10, 6, self.width() - 20, 18)
        with Canvas(self) as canvas:
            fill = blend(theme.card, theme.text, 0.04 * self.underMouse())
            canvas.box(QRectF(self.rect()), 8, fill, edge)
            colour = theme.text if self._fits else theme.danger
            taken = canvas.text(line, self.merit, colour, "caption", RIGHT)
            title = line.adjusted(0, 0, -taken - 6, 0)
            canvas.text(title, self.caption, theme.text, "caption" if is_shown else "small")
            strip = QRectF(9, 27, self.width() - 18, 11)
            paint_miniature(canvas, strip, self._plan, self._plan_draft.macs.status)
            canvas.text(line.translated(0, 34), self.others, theme.muted, "small")


class RankedPlans(QWidget):
    def __init__(self, plan_draft: PlanDraft) -> None:
        super().__init__(accessibleName="Best plans")
        self.plans = KeyedList[Plan, PlanRow](partial(PlanRow, plan_draft))
        self._plan_draft = plan_draft
        self._heading = Label(style="caption", tone="muted")
        self._reason = Label(style="small", wrap=True)
        self.setLayout(column(self._heading, self._reason, self.plans, gap=6))
        plan_draft.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        search, goal = self._plan_draft.search, GOAL_TITLES[self._plan_draft.goal].lower()
        self._heading.setText("Searching…" if None in search.pending else f"Plans for the {goal}")
        reason = search.ranked[0].reason if search.ranked else search.problem_for(None)
        self._reason.set_message(str(reason or ""))
        self.plans.set_items(option.plan for option in search.ranked)
        for option in search.ranked:
            self.plans.rows[option.plan].present(option)

"""The plan search's results, best first. Clicking one puts it on the board."""

from functools import partial

from PySide6.QtCore import QRectF, QSize
from PySide6.QtGui import QPaintEvent, QPen
from PySide6.QtWidgets import QSizePolicy, QWidget

from thunderloom.domain.plan import Plan
from thunderloom.planner.search import Option
from thunderloom_app.state.draft import Draft
from thunderloom_app.state.forecast import GOAL_TITLES, merit, other_merits, plan_title
from thunderloom_app.state.wording import dotted, plan_summary
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import Label, tip
from thunderloom_app.views.controls.layouts import column
from thunderloom_app.views.controls.roster import Roster
from thunderloom_app.views.look.colours import blend, colours
from thunderloom_app.views.look.painting import RIGHT, Canvas, focus_ring
from thunderloom_app.views.placement.strip_painting import paint_miniature

_ROW_PX = 64


class PlanRow(Button):
    def __init__(self, draft: Draft, plan: Plan) -> None:
        super().__init__(plan_title(plan), partial(draft.edit, plan))
        self.merit = self.others = ""
        self._fits = True
        self._draft = draft
        self._plan = plan
        self.setToolTip(tip(plan_summary(plan)))
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    def present(self, option: Option) -> None:
        goal = self._draft.goal
        self.merit, self.others = merit(option, goal), other_merits(option, goal)
        self._fits = not option.problems
        self.setAccessibleDescription(dotted(self.merit, self.others, plan_summary(self._plan)))
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(0, _ROW_PX)

    def paintEvent(self, _: QPaintEvent) -> None:
        theme, placement = colours(), self._draft.placement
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
            paint_miniature(canvas, strip, self._plan, self._draft.macs.status)
            canvas.text(line.translated(0, 34), self.others, theme.muted, "small")


class RankedPlans(QWidget):
    def __init__(self, draft: Draft) -> None:
        super().__init__(accessibleName="Best plans")
        self.plans = Roster[Plan, PlanRow](partial(PlanRow, draft))
        self._draft = draft
        self._heading = Label(style="caption", tone="muted")
        self._reason = Label(style="small", wrap=True)
        self.setLayout(column(self._heading, self._reason, self.plans, gap=6))
        draft.changed.connect(self._refresh)
        self._refresh()

    def _refresh(self) -> None:
        search, goal = self._draft.search, GOAL_TITLES[self._draft.goal].lower()
        self._heading.setText("Searching…" if None in search.pending else f"Plans for the {goal}")
        reason = search.ranked[0].reason if search.ranked else search.obstacle(None)
        self._reason.set_message(str(reason or ""))
        self.plans.set_items(option.plan for option in search.ranked)
        for option in search.ranked:
            self.plans.rows[option.plan].present(option)

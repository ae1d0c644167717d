"""The menu of Auto-place's goals and of the best plans that it found."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom.domain.plan import describe_plan
from thunderloom.planner.comparison import plan_title
from thunderloom_app.state.formatting import join_with_dots
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.placement.prediction_text import GOAL_TITLES, goal_score
from thunderloom_app.views.controls.label import plain_tooltip
from thunderloom_app.views.controls.menu_items import add_heading, add_item


def populate_goal_menu(menu: QMenu, editor: PlanEditor) -> None:
    plan_draft = editor.plan_draft
    for goal, title in GOAL_TITLES.items():
        add_item(
            menu,
            title,
            partial(editor.auto_place.choose_goal, goal),
            checked=goal == plan_draft.goal,
        )
    if None in plan_draft.search.pending:
        add_heading(menu, "Searching…")
    elif plan_draft.search.ranked:
        add_heading(menu, "The best plans, measured or estimated")
        for option in plan_draft.search.ranked:
            text = join_with_dots(plan_title(option.plan), goal_score(option, plan_draft.goal))
            is_shown = option.plan == editor.shown_plan
            item = add_item(menu, text, partial(plan_draft.edit, option.plan), checked=is_shown)
            item.setToolTip(plain_tooltip(describe_plan(option.plan)))

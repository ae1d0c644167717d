"""The menu of Auto-place's goals and of the best plans that it found."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom_app.state.forecast import GOAL_TITLES, merit, plan_title
from thunderloom_app.state.plan_editor import PlanEditor
from thunderloom_app.state.wording import dotted, plan_summary
from thunderloom_app.views.controls.label import tip
from thunderloom_app.views.controls.menu_items import add_heading, add_item


def populate_goal_menu(menu: QMenu, editor: PlanEditor) -> None:
    draft = editor.draft
    for goal, title in GOAL_TITLES.items():
        add_item(menu, title, partial(editor.auto.aim, goal), checked=goal == draft.goal)
    if None in draft.search.pending:
        add_heading(menu, "Searching…")
    elif draft.search.ranked:
        add_heading(menu, "The best plans, by estimate")
        for option in draft.search.ranked:
            text = dotted(plan_title(option.plan), merit(option, draft.goal))
            is_shown = option.plan == editor.shown_plan
            item = add_item(menu, text, partial(draft.edit, option.plan), checked=is_shown)
            item.setToolTip(tip(plan_summary(option.plan)))

"""The base of the Placement and Planner pages: a toolbar, a board and its notices."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom.planner.comparison import plan_title
from thunderloom.planner.search import AssessedPlan
from thunderloom_app.state.formatting import context_size
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.placement.prediction_text import GOAL_TITLES
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.layouts import as_widget, column, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.placement.board import Board
from thunderloom_app.views.placement.layer_commands import LayerCommands
from thunderloom_app.views.placement.toolbar import BoardToolbar
from thunderloom_app.views.shared_commands import CommandScope

_MAX_NOTICES_PX = 128


class BoardPage(QWidget):
    def __init__(self, editor: PlanEditor, toolbar: BoardToolbar, commands: CommandScope) -> None:
        super().__init__()
        self.commands = commands
        self._editor = editor
        self._plan_draft = plan_draft = editor.plan_draft
        self._toolbar = toolbar
        self.board = Board(editor, commands)
        self.notices = NoticeList()
        self._choose = Button("Choose a Model", kind="primary").with_menu(toolbar.populate_models)
        self._retry = Button("Try Again", lambda: plan_draft.choose(plan_draft.model or ""))
        self.empty = EmptyState("model", self._retry, self._choose)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.empty)
        self._pages.addWidget(self.board)
        self._notice_content = as_widget(column(self.notices, margins=(16, 4, 16, 10)))
        self._notice_area = scroll_area(self._notice_content)
        self._notice_content.installEventFilter(self)
        self.footer = column(gap=0)
        self.setLayout(
            column(toolbar, self._pages, self.footer, self._notice_area, gap=0, grow=self._pages)
        )
        self._layer_commands = LayerCommands(self, editor, commands)
        editor.changed.connect(self.refresh)

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        """Fit the notice area to its content, up to a limit that leaves room for the board."""
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            wanted = self._notice_content.heightForWidth(self._notice_area.viewport().width())
            self._notice_area.setFixedHeight(max(0, min(wanted, _MAX_NOTICES_PX)))
        return False

    def preferred_height(self) -> int | None:
        """The height that shows the whole board and its notices. None if there is no board."""
        if self._pages.currentWidget() is not self.board:
            return None
        return self.height() - self._pages.height() + self.board.content_height()

    def refresh(self) -> None:
        plan_draft, has_board = self._plan_draft, self._plan_draft.placement is not None
        self._toolbar.refresh()
        self._pages.setCurrentWidget(self.board if has_board else self.empty)
        if not has_board:
            has_failed = bool(plan_draft.model_problems or plan_draft.search.problem_for(None))
            has_macs = bool(plan_draft.macs.status.nodes)
            self._choose.setVisible(has_macs and (plan_draft.model is None or has_failed))
            self._retry.setVisible(has_macs and has_failed)
            self.empty.set_message(*self._empty_message())
        self.notices.set_items(self._collect_notices() if has_board else ())
        self._notice_area.setVisible(bool(self.notices.rows))

    def _empty_message(self) -> tuple[str, str]:
        plan_draft = self._plan_draft
        if problem := next(iter(plan_draft.model_problems), plan_draft.search.problem_for(None)):
            return problem.cause, problem.fix
        if plan_draft.spec:
            return "Finding the best plan…", ""
        if plan_draft.model:
            return f"Reading {self._toolbar.model.caption}…", "No weights are downloaded for this."
        return "No model yet", "Choose one to see how it fits across these Macs."

    def _collect_notices(self) -> Iterator[Notice]:
        editor, plan_draft, auto = self._editor, self._plan_draft, self._editor.auto_place
        if setback := editor.rejected_edit:
            yield Notice("warning", setback.explanation, dismiss=editor.dismiss_rejected_edit)
        if auto.refusal:
            yield replace(Notice.from_problem(auto.refusal, "accent"), dismiss=auto.dismiss)
        if auto.placed and (notice := self._auto_place_notice(auto.placed)):
            yield notice
        if plan_draft.placement and not plan_draft.is_applied:
            yield from map(Notice.from_problem, plan_draft.placement.problems)

    def _auto_place_notice(self, option: AssessedPlan) -> Notice | None:
        auto = self._editor.auto_place
        title = f"{GOAL_TITLES[self._plan_draft.goal]}: {plan_title(option.plan)}."
        notice = Notice("accent", title, option.reason, dismiss=auto.dismiss)
        if tokens := auto.longer_context(option):
            take = partial(auto.use_context, tokens)
            return replace(notice, button=f"Use {context_size(tokens)} Context", on_click=take)
        return notice

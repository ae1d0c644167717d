"""The base of the Placement and Planner pages: a toolbar, a board and its notices."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom.planner.search import Option
from thunderloom_app.state.forecast import GOAL_TITLES, plan_title
from thunderloom_app.state.plan_editor import PlanEditor
from thunderloom_app.state.wording import context_size
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.layouts import column, holding, scrolling
from thunderloom_app.views.controls.notice import Notice, Notices
from thunderloom_app.views.placement.board import Board
from thunderloom_app.views.placement.layer_commands import LayerCommands
from thunderloom_app.views.placement.toolbar import Toolbar
from thunderloom_app.views.shared_commands import Scope

_MAX_NOTICES_PX = 128


class BoardPage(QWidget):
    def __init__(self, editor: PlanEditor, toolbar: Toolbar, commands: Scope) -> None:
        super().__init__()
        self.commands = commands
        self._editor = editor
        self._draft = draft = editor.draft
        self._toolbar = toolbar
        self.board = Board(editor, commands)
        self.notices = Notices()
        self._choose = Button("Choose a Model", kind="primary").with_menu(toolbar.populate_models)
        self._retry = Button("Try Again", lambda: draft.choose(draft.model or ""))
        self.empty = EmptyState("model", self._retry, self._choose)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.empty)
        self._pages.addWidget(self.board)
        self._notice_content = holding(column(self.notices, margins=(16, 4, 16, 10)))
        self._notice_area = scrolling(self._notice_content)
        self._notice_content.installEventFilter(self)
        self.setLayout(column(toolbar, self._pages, self._notice_area, gap=0, grow=self._pages))
        self._layer_commands = LayerCommands(self, editor, commands)
        editor.changed.connect(self.refresh)

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        """Fit the notice area to its content, up to a limit that leaves room for the board."""
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            wanted = self._notice_content.heightForWidth(self._notice_area.viewport().width())
            self._notice_area.setFixedHeight(max(0, min(wanted, _MAX_NOTICES_PX)))
        return False

    def refresh(self) -> None:
        draft, has_board = self._draft, self._draft.placement is not None
        self._toolbar.refresh()
        self._pages.setCurrentWidget(self.board if has_board else self.empty)
        if not has_board:
            has_failed = bool(draft.model_problems or draft.search.obstacle(None))
            has_macs = bool(draft.macs.status.nodes)
            self._choose.setVisible(has_macs and (draft.model is None or has_failed))
            self._retry.setVisible(has_macs and has_failed)
            self.empty.set_message(*self._empty_message())
        self.notices.set_items(self._collect_notices() if has_board else ())
        self._notice_area.setVisible(bool(self.notices.rows))

    def _empty_message(self) -> tuple[str, str]:
        draft = self._draft
        if problem := next(iter(draft.model_problems), draft.search.obstacle(None)):
            return problem.cause, problem.fix
        if draft.spec:
            return "Finding the best plan…", ""
        if draft.model:
            return f"Reading {self._toolbar.model.caption}…", "No weights are downloaded for this."
        return "No model yet", "Choose one to see how it fits across these Macs."

    def _collect_notices(self) -> Iterator[Notice]:
        editor, draft, auto = self._editor, self._draft, self._editor.auto
        if (setback := editor.setback) and setback.verdict == "offered":
            cause, _, fix = setback.explanation.partition("\n")
            button = "Use This Plan"
            yield Notice("accent", cause, fix, button, editor.accept_offer, editor.dismiss_setback)
        elif setback:
            yield Notice("warning", setback.explanation, dismiss=editor.dismiss_setback)
        if auto.refusal:
            yield replace(Notice.from_problem(auto.refusal, "accent"), dismiss=auto.dismiss)
        if auto.placed and (notice := self._auto_place_notice(auto.placed)):
            yield notice
        if draft.placement and not draft.is_applied:
            yield from map(Notice.from_problem, draft.placement.problems)

    def _auto_place_notice(self, option: Option) -> Notice | None:
        auto = self._editor.auto
        title = f"{GOAL_TITLES[self._draft.goal]}: {plan_title(option.plan)}."
        notice = Notice("accent", title, option.reason, dismiss=auto.dismiss)
        if tokens := auto.longer_context(option):
            take = partial(auto.take_context, tokens)
            return replace(notice, button=f"Use {context_size(tokens)} Context", on_click=take)
        return notice

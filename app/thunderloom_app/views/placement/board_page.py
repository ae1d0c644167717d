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

_NOTICES_MOST_PX = 128


class BoardPage(QWidget):
    def __init__(self, editor: PlanEditor, toolbar: Toolbar, commands: Scope) -> None:
        super().__init__()
        self.commands = commands
        self._editor = editor
        self._draft = draft = editor.draft
        self._toolbar = toolbar
        self.board = Board(editor, commands)
        self.notices = Notices()
        self._choose = Button("Choose a Model", kind="primary").pop_up(toolbar.write_models)
        self._retry = Button("Try Again", lambda: draft.choose(draft.model or ""))
        self.empty = EmptyState("model", self._retry, self._choose)
        self._pages = QStackedWidget()
        self._pages.addWidget(self.empty)
        self._pages.addWidget(self.board)
        self._tray_content = holding(column(self.notices, margins=(16, 4, 16, 10)))
        self._tray = scrolling(self._tray_content)
        self._tray_content.installEventFilter(self)
        self.setLayout(column(toolbar, self._pages, self._tray, gap=0, grow=self._pages))
        self._layer_commands = LayerCommands(self, editor, commands)
        editor.changed.connect(self.refresh)

    def eventFilter(self, _: QObject, event: QEvent) -> bool:
        """Fit the notice area to its content, up to a limit that leaves room for the board."""
        if event.type() in (QEvent.Type.LayoutRequest, QEvent.Type.Resize):
            wanted = self._tray_content.heightForWidth(self._tray.viewport().width())
            self._tray.setFixedHeight(max(0, min(wanted, _NOTICES_MOST_PX)))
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
            self.empty.say(*self._explain_absence())
        self.notices.follow(self._gather_notices() if has_board else ())
        self._tray.setVisible(bool(self.notices.rows))

    def _explain_absence(self) -> tuple[str, str]:
        draft = self._draft
        if problem := next(iter(draft.model_problems), draft.search.obstacle(None)):
            return problem.cause, problem.fix
        if draft.spec:
            return "Finding the best plan…", ""
        if draft.model:
            return f"Reading {self._toolbar.model.caption}…", "No weights are downloaded for this."
        return "No model yet", "Choose one to see how it fits across these Macs."

    def _gather_notices(self) -> Iterator[Notice]:
        editor, draft, auto = self._editor, self._draft, self._editor.auto
        if (setback := editor.setback) and setback.verdict == "offered":
            cause, _, fix = setback.explanation.partition("\n")
            button = "Use This Plan"
            yield Notice("accent", cause, fix, button, editor.accept_offer, editor.dismiss_setback)
        elif setback:
            yield Notice("warning", setback.explanation, dismiss=editor.dismiss_setback)
        if auto.refusal:
            yield replace(Notice.of(auto.refusal, "accent"), dismiss=auto.dismiss)
        if auto.placed and (notice := self._explain_choice(auto.placed)):
            yield notice
        if draft.placement and not draft.is_applied:
            yield from map(Notice.of, draft.placement.problems)

    def _explain_choice(self, option: Option) -> Notice | None:
        auto = self._editor.auto
        title = f"{GOAL_TITLES[self._draft.goal]}: {plan_title(option.plan)}."
        notice = Notice("accent", title, option.reason, dismiss=auto.dismiss)
        if tokens := auto.longer_context(option):
            take = partial(auto.take_context, tokens)
            return replace(notice, button=f"Use {context_size(tokens)} Context", act=take)
        return notice

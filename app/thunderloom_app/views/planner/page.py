"""The Planner screen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QWidget

from thunderloom.planner.search import AssessedPlan
from thunderloom_app.state.planner.planner import PlannerState
from thunderloom_app.views.commands import Submenu
from thunderloom_app.views.controls.layouts import column, row, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.surfaces import Surface
from thunderloom_app.views.placement.board_page import BoardPage
from thunderloom_app.views.placement.prediction_panel import PredictionPanel
from thunderloom_app.views.planner.cluster_bar import ClusterBar
from thunderloom_app.views.planner.toolbar import PlannerToolbar
from thunderloom_app.views.shared_commands import CommandScope

_PREDICTION_PX = 300


class PlannerBoardPage(BoardPage):
    def __init__(self, planner: PlannerState, commands: CommandScope) -> None:
        toolbar = PlannerToolbar(planner, commands)
        super().__init__(planner.editor, toolbar, commands)
        self._macs = planner.macs
        self.toolbar = toolbar
        commands.add_to(self.board.menu, Submenu.REMOVE_SIMULATED)
        planner.file.changed.connect(toolbar.refresh)
        self.refresh()

    def _empty_message(self) -> tuple[str, str]:
        if not self._plan_draft.macs.status.nodes:
            return "No Macs to plan for", "Add simulated Macs above, or wait for the agent."
        return super()._empty_message()

    def _collect_notices(self) -> Iterator[Notice]:
        yield from super()._collect_notices()
        placement, macs = self._plan_draft.placement, self._macs
        is_short = placement and any(problem.code == "memory" for problem in placement.problems)
        if is_short and macs.cluster and not any(node.usable_gb for node in macs.cluster.nodes):
            cause = "By default, macOS lets the GPU use at most three quarters of a Mac's memory."
            raised = partial(macs.raise_limits, True)
            yield Notice(
                "accent", cause, "The set-up assistant can raise that.", "Simulate It", raised
            )

    def _auto_place_notice(self, option: AssessedPlan) -> Notice | None:
        """Show a notice only if it has a button, since the side panel gives the reason."""
        notice = super()._auto_place_notice(option)
        return notice if notice and notice.button else None


class PlannerPage(QWidget):
    def __init__(self, planner: PlannerState, commands: CommandScope) -> None:
        super().__init__()
        self.commands = commands
        self.cluster_bar = ClusterBar(planner, commands)
        self.notices = NoticeList()
        self.placement = PlannerBoardPage(planner, commands)
        self.prediction_panel = PredictionPanel(planner.editor, columns=2)
        self._planner = planner
        self.notices.setContentsMargins(16, 8, 16, 0)
        self.prediction_panel.setContentsMargins(12, 12, 12, 12)
        self._side_panel = Surface("sidebar", column(scroll_area(self.prediction_panel)))
        self._side_panel.setFixedWidth(_PREDICTION_PX)
        board = column(self.notices, self.placement, gap=0, grow=self.placement)
        body = row(board, self._side_panel, gap=0, grow=board)
        self.setLayout(column(self.cluster_bar, body, gap=0, grow=body))
        planner.plan_draft.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, _: QShowEvent) -> None:
        self._planner.ensure_loaded()

    def _refresh(self) -> None:
        macs = self._planner.macs
        refusals = map(Notice.from_problem, macs.problems[:1])
        notices = [replace(each, dismiss=lambda: macs.report(())) for each in refusals]
        if macs.status.warnings:  # such as RDMA between chips that lack it
            first, *others = macs.status.warnings
            alike = ", ".join(problem.node for problem in others if problem.node)
            also = f" The same goes for {alike}." if alike else ""
            notices.append(Notice("warning", first.cause + also, first.fix))
        self.notices.set_items(notices)
        self._side_panel.setVisible(self._planner.plan_draft.model is not None)

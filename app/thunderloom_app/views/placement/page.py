"""The Placement screen: the board over the real Macs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.models.catalogue import model_title
from thunderloom.planner.search import AssessedPlan
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import Problems
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.metrics.profiles import ProfileRunner
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.settings.preferences import SavedPlans
from thunderloom_app.views.cluster.free_mac import FreeButton
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.dialogs import Sheet, ask
from thunderloom_app.views.controls.layouts import column, scroll_area
from thunderloom_app.views.controls.notice import Notice
from thunderloom_app.views.placement.board_page import BoardPage
from thunderloom_app.views.placement.prediction_panel import PredictionPanel
from thunderloom_app.views.placement.run_toolbar import PlacementToolbar
from thunderloom_app.views.placement.running_notices import running_notices
from thunderloom_app.views.placement.saved_plans_menu import SavedPlansMenu
from thunderloom_app.views.shared_commands import CommandScope

_PREDICTION_PX = 520, 420


class PlacementPage(BoardPage):
    def __init__(
        self,
        editor: PlanEditor,
        deployments: DeploymentList,
        profiles: ProfileRunner,
        model_store: ModelStoreState,
        sharing: MacSharing,
        agent: AgentState,
        saved_plans: StoredFile[SavedPlans],
        commands: CommandScope,
    ) -> None:
        toolbar = PlacementToolbar(editor, deployments, profiles, model_store, commands)
        super().__init__(editor, toolbar, commands)
        self.toolbar = toolbar
        self._deployments = deployments
        self._profiles = profiles
        self._sharing = sharing
        self._agent = agent
        self._dismissed_rollback: Problems = ()
        self._saved = SavedPlansMenu(self, editor.plan_draft, saved_plans)
        commands.bind(
            {
                Command.SAVE_PLAN: self._saved.ask_to_save,
                Command.PREDICTED_SPEED: self._show_prediction,
                Command.USE_IMPROVEMENTS: self._set_improvements,
            }
        )
        commands.bind_menus({Submenu.SAVED_PLANS: self._saved.populate})
        commands.add_to(self.board.menu, Submenu.SHARING)
        self.board.grid.card_added.connect(
            lambda card: card.add_tool(FreeButton(sharing, card.summary.name))
        )
        deployments.needs_consent.connect(self._ask_about_slow_device)
        for source in (deployments, profiles, sharing):
            source.changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        super().refresh()
        self.commands[Command.USE_IMPROVEMENTS].setChecked(self._deployments.improvements == "use")

    def _set_improvements(self) -> None:
        is_on = self.commands[Command.USE_IMPROVEMENTS].isChecked()
        self._deployments.set_improvements("use" if is_on else "offer")

    def _empty_message(self) -> tuple[str, str]:
        if self._agent.phase == "starting":
            return "Starting…", "Thunderloom is looking at this Mac and its network."
        if self._agent.phase == "lost":
            return "Not connected", "Your Macs appear here once the agent runs."
        return super()._empty_message()

    def _collect_notices(self) -> Iterator[Notice]:
        plan_draft = self._plan_draft
        if plan_draft.model:
            dismiss = partial(self._deployments.dismiss_refusal, plan_draft.model)
            for problem in self._deployments.refusals.get(plan_draft.model, ()):
                yield replace(Notice.from_problem(problem), dismiss=dismiss)
        if plan_draft.running:
            yield from running_notices(plan_draft.running, self._sharing)
            yield from self._rollback_notices(plan_draft.running)
        yield from super()._collect_notices()
        if plan_draft.placement and plan_draft.placement.unmeasured:
            yield from (
                Notice.from_problem(problem, "warning") for problem in self._profiles.problems
            )

    def _rollback_notices(self, running: Deployment) -> Iterator[Notice]:
        def dismiss() -> None:
            self._dismissed_rollback = running.problems
            self.refresh()

        if running.state == "changing":
            self._dismissed_rollback = ()
        elif running.state == "ready" and running.problems not in ((), self._dismissed_rollback):
            why = " ".join(map(str, running.problems))
            yield Notice(
                "warning", "The new plan failed, so the old one is back.", why, dismiss=dismiss
            )

    def _auto_place_notice(self, option: AssessedPlan) -> Notice | None:
        notice = super()._auto_place_notice(option)
        if notice and not notice.button and len(self._plan_draft.search.ranked) > 1:
            return replace(notice, button="Other Plans…", on_click=self._show_prediction)
        return notice

    def _show_prediction(self) -> None:
        width_px, height_px = _PREDICTION_PX
        panel = scroll_area(PredictionPanel(self._editor, columns=4))
        panel.setFixedHeight(height_px)
        Sheet(
            self, "Predicted Speed", body=column(panel), close_caption="Done", width=width_px
        ).open()

    def _ask_about_slow_device(self, request: DeployRequest, problems: Problems) -> None:
        first, *others = problems
        also = ", ".join(problem.node for problem in others if problem.node)
        causes = f"{first.cause}\n\nThe CPU would also be used on {also}." if also else first.cause
        run = "Run on the CPU", lambda: self._deployments.deploy_slowly(request)
        ask(self, f"Run {model_title(request.model)} on the CPU?", causes, run)

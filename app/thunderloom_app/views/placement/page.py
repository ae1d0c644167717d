"""The Placement screen: the board over the real Macs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.units import format_bytes
from thunderloom.models.catalogue import model_title
from thunderloom.planner.search import AssessedPlan
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import Problems
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.metrics.comparison import PlanComparison
from thunderloom_app.state.metrics.profiles import ProfileRunner
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.settings.preferences import SavedPlans
from thunderloom_app.views.cluster.free_mac import FreeButton
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.dialogs import Sheet, ask
from thunderloom_app.views.controls.layouts import column, scroll_area
from thunderloom_app.views.controls.notice import Notice
from thunderloom_app.views.controls.progress_row import ProgressRow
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
        comparison: PlanComparison,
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
        self._comparison = comparison
        self._model_store = model_store
        self._dismissed_rollback: Problems = ()
        self._first_model: str | None = None  # while it is explained how to spread it
        self.progress = ProgressRow("Measuring", commands[Command.CANCEL_MEASURING])
        self.progress.setContentsMargins(16, 4, 16, 8)
        self.footer.addWidget(self.progress)
        self._saved = SavedPlansMenu(self, editor.plan_draft, saved_plans)
        commands.bind(
            {
                Command.SAVE_PLAN: self._saved.ask_to_save,
                Command.PREDICTED_SPEED: self._show_prediction,
                Command.USE_IMPROVEMENTS: self._set_improvements,
                Command.CANCEL_MEASURING: self._cancel_measuring,
            }
        )
        commands.bind_menus({Submenu.SAVED_PLANS: self._saved.populate})
        commands.add_to(self.board.menu, Submenu.SHARING)
        self.board.grid.card_added.connect(
            lambda card: card.add_tool(FreeButton(sharing, card.summary.name))
        )
        deployments.needs_consent.connect(self._ask_about_slow_device)
        comparison.needs_consent.connect(self._ask_before_slow_timing)
        for source in (deployments, profiles, comparison, model_store, sharing):
            source.changed.connect(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        super().refresh()
        self.commands[Command.USE_IMPROVEMENTS].setChecked(self._deployments.improvements == "use")
        if tuning := self._comparison.progress:
            self.progress.present(tuning.description, tuning.fraction)
        else:
            doing = "Measuring these Macs" if self._profiles.is_running else None
            self.progress.present(doing, self._profiles.fraction)
        self.commands.enable({Command.CANCEL_MEASURING: tuning or self._profiles.is_running})

    def explain_spreading(self, model: str | None) -> None:
        """Say how to use more Macs, for as long as `model` runs on one of several."""
        self._first_model = model
        self.refresh()

    def _cancel_measuring(self) -> None:
        self._comparison.cancel()
        self._profiles.cancel()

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
        if plan_draft.model == self._comparison.tuned_model and not self._comparison.progress:
            for problem in self._comparison.problems:
                yield replace(
                    Notice.from_problem(problem, "warning"), dismiss=self._comparison.cancel
                )
        if plan_draft.running and not self._comparison.progress:
            yield from running_notices(plan_draft.running, self._sharing)
            yield from self._rollback_notices(plan_draft.running)
        yield from super()._collect_notices()
        yield from self._download_notices()
        yield from self._spreading_notices()
        if plan_draft.placement and plan_draft.placement.unmeasured:
            yield from (
                Notice.from_problem(problem, "warning") for problem in self._profiles.problems
            )

    def _download_notices(self) -> Iterator[Notice]:
        placement, store = self._plan_draft.placement, self._model_store
        if placement is None or placement.problems or self._plan_draft.running:
            return
        source = placement.spec.source
        if store.inventory and not source.is_folder and store.progress(source.ref) is None:
            copies = store.copies.get(source.ref)
            held = sum(copy.model.held_bytes for copy in copies.copies) if copies else 0
            if (
                missing := (copies.total_bytes if copies else placement.spec.weight_bytes) - held
            ) > 0:
                yield Notice("accent", f"Apply first downloads about {format_bytes(missing)}.")

    def _spreading_notices(self) -> Iterator[Notice]:
        plan_draft, spread = self._plan_draft, self._plan_draft.search.spread
        nodes = plan_draft.placement.plan.nodes if plan_draft.placement else ()
        if (
            plan_draft.model == self._first_model
            and len(nodes) == 1
            and spread
            and spread.nodes[1:]
        ):
            yield Notice(
                "accent",
                f"{nodes[0]} has room for the whole model, and one Mac is then usually fastest.",
                "To use more, drag layers to another Mac and apply the plan.",
                "Spread It",
                self._editor.auto_place.spread,
                partial(self.explain_spreading, None),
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
        self._ask_to_use_cpu(
            request.model, partial(self._deployments.deploy_slowly, request), problems
        )

    def _ask_before_slow_timing(self, go_on: Callable[[], object], problems: Problems) -> None:
        self._ask_to_use_cpu(self._comparison.tuned_model or "", go_on, problems)

    def _ask_to_use_cpu(self, model: str, go_on: Callable[[], object], problems: Problems) -> None:
        first, *others = problems
        also = ", ".join(problem.node for problem in others if problem.node)
        causes = f"{first.cause}\n\nThe CPU would also be used on {also}." if also else first.cause
        ask(self, f"Run {model_title(model)} on the CPU?", causes, ("Run on the CPU", go_on))

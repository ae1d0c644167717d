"""The Placement screen's toolbar, which adds Measure, Apply, Stop and Benchmark."""

from functools import partial

from PySide6.QtWidgets import QMenu

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.metrics.profiles import ProfileRunner
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask
from thunderloom_app.views.placement.model_menu import populate_model_menu
from thunderloom_app.views.placement.toolbar import BoardToolbar
from thunderloom_app.views.shared_commands import CommandScope
from thunderloom_app.views.theme.colours import Tone

_STOP_CAPTIONS = {"loading": "Cancel", "failed": "Clear"}
_STATES: dict[str, tuple[str, Tone]] = {
    "loading": ("Loading…", "accent"),
    "ready": ("Running", "good"),
    "changing": ("Changing…", "accent"),
    "recovering": ("Recovering…", "warning"),
    "waiting": ("Waiting", "warning"),
}


class PlacementToolbar(BoardToolbar):
    def __init__(
        self,
        editor: PlanEditor,
        deployments: DeploymentList,
        profiles: ProfileRunner,
        model_store: ModelStoreState,
        commands: CommandScope,
    ) -> None:
        super().__init__(editor, commands, self._populate_models)
        self._deployments = deployments
        self._profiles = profiles
        self._model_store = model_store
        self.apply = Button.from_action(commands[Command.APPLY], "Apply", "primary")
        self.stop = Button.from_action(commands[Command.STOP_MODEL], "Stop")
        self.benchmark = Button.from_action(commands[Command.BENCHMARK])
        self.measure = Button.from_action(commands[Command.MEASURE_MACS], "Measure These Macs")
        self.details = Button.from_action(commands[Command.PREDICTED_SPEED])
        self._plans = Button(kind="quiet", icon="bookmark", name="Saved plans")
        self._plans.setMenu(QMenu(self))
        commands.add_to(self._plans.menu(), Command.SAVE_PLAN, Submenu.SAVED_PLANS, Command.REVERT)

        self.model_tools.addWidget(self.benchmark)
        self.plan_tools.addWidget(self._plans)
        for button in (self.measure, self.details, self.stop, self.apply):
            self.verdict_tools.addWidget(button)
        commands.bind(
            {
                Command.REVERT: editor.plan_draft.revert,
                Command.MEASURE_MACS: self._measure,
                Command.APPLY: self._apply,
                Command.STOP_MODEL: self._stop,
            }
        )

    def refresh(self) -> None:
        super().refresh()
        plan_draft, placement, running = (
            self._plan_draft,
            self._plan_draft.placement,
            self._plan_draft.running,
        )
        self.model.setEnabled(bool(plan_draft.macs.status.nodes))
        self._plans.setEnabled(placement is not None)
        is_measuring = self._profiles.is_running
        self.measure.setVisible(bool(placement and placement.unmeasured))
        self.details.setVisible(bool(placement and not placement.unmeasured))
        self.benchmark.setVisible(running is not None and running.state == "ready")
        self.stop.setVisible(running is not None)
        if running:
            self.stop.set_caption(_STOP_CAPTIONS.get(running.state, "Stop"))
        is_new = not plan_draft.is_applied and plan_draft.model not in self._deployments.submitting
        self._commands.enable(
            {
                Command.REVERT: running and not plan_draft.is_applied,
                Command.SAVE_PLAN: placement,
                Command.PREDICTED_SPEED: placement,
                Command.MEASURE_MACS: placement and not is_measuring,
                Command.APPLY: placement and is_new and not placement.problems,
                Command.STOP_MODEL: running,
            }
        )

    def _state(self) -> tuple[str, Tone]:
        placement, running = self._plan_draft.placement, self._plan_draft.running
        if placement and self._plan_draft.model in self._deployments.submitting:
            return "Checking…", "muted"
        if running and self._plan_draft.is_applied:
            return _STATES[running.state]
        if placement and not placement.problems and running and running.state == "failed":
            return "Failed", "danger"
        return super()._state()

    def _populate_models(self, menu: QMenu) -> None:
        plan_draft = self._plan_draft
        stored = self._model_store.complete_models
        populate_model_menu(
            menu, self, plan_draft.macs.status, plan_draft.model, plan_draft.choose, stored
        )
        self._commands.add_to(menu, Command.FIND_MODEL)

    def _measure(self) -> None:
        if model := self._plan_draft.model:
            self._profiles.profile(model)

    def _apply(self) -> None:
        if placement := self._plan_draft.placement:
            self._deployments.deploy(placement.request)

    def _stop(self) -> None:
        if (running := self._plan_draft.running) is None:
            return
        stop = partial(self._deployments.stop, running)
        if running.is_answering:
            detail = "Its unfinished replies end where they are."
            ask(self, f"{model_title(running.model)} is answering", detail, ("Stop Model", stop))
        else:
            stop()

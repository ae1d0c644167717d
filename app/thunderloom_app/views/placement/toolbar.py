"""The toolbar above a board: model and parallelism, then plan tools and the fit verdict."""

from collections.abc import Callable

from PySide6.QtWidgets import QApplication, QMenu, QWidget

from thunderloom.domain.engine_summary import describe_tuning
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import counted
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.placement.prediction_text import about_rate, predicted_figures
from thunderloom_app.views.commands import Command, Submenu
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.label import Label, plain_tooltip
from thunderloom_app.views.controls.layouts import STRETCH, column, row
from thunderloom_app.views.placement.goal_menu import populate_goal_menu
from thunderloom_app.views.placement.strategy_picker import StrategyPicker
from thunderloom_app.views.placement.tuning_sheet import TuningSheet
from thunderloom_app.views.shared_commands import CommandScope
from thunderloom_app.views.theme.colours import Tone


class BoardToolbar(QWidget):
    """A screen adds its own buttons to `model_tools`, `plan_tools` and `verdict_tools`."""

    def __init__(
        self, editor: PlanEditor, commands: CommandScope, populate_models: Callable[[QMenu], object]
    ) -> None:
        super().__init__()
        self.populate_models = populate_models
        self._editor = editor
        self._plan_draft = plan_draft = editor.plan_draft
        self._commands = commands
        self.strategies = StrategyPicker(editor)
        self.verdict = Label(style="caption")
        self.model = Button(icon="model", name="Model", style="strong").with_menu(populate_models)
        self.advanced = Button.from_action(commands[Command.TUNING], "Advanced…")
        self.auto_place = Button.from_action(commands[Command.AUTO_PLACE], "Auto-place")
        self.goal = Button(icon="down", name="Goal and other plans").with_menu(self._populate_goals)

        undo, redo = (
            Button.from_action(commands[command]) for command in (Command.UNDO, Command.REDO)
        )
        self.model_tools = row(self.model, self.advanced, gap=4)
        self.plan_tools = row(self.auto_place, 2, self.goal, 6, undo, redo, gap=0)
        self.verdict_tools = row(self.verdict, gap=5)
        upper = row(self.model_tools, STRETCH, self.strategies, gap=4)
        lower = row(self.plan_tools, STRETCH, self.verdict_tools, gap=4)
        self.setLayout(column(upper, lower, gap=10, margins=(16, 12, 16, 6)))

        commands.bind(
            {
                Command.UNDO: plan_draft.undo,
                Command.REDO: plan_draft.redo,
                Command.AUTO_PLACE: editor.auto_place.place,
                Command.SPREAD: editor.auto_place.spread,
                Command.TUNING: self._tune,
                Command.COPY_PLAN: self._copy_plan,
            }
        )
        commands.bind_menus(
            {
                Submenu.MODEL: populate_models,
                Submenu.STRATEGY: self.strategies.populate_menu,
                Submenu.GOAL: self._populate_goals,
            }
        )

    def refresh(self) -> None:
        plan_draft, placement = self._plan_draft, self._plan_draft.placement
        self.model.set_caption(
            model_title(plan_draft.model) if plan_draft.model else "Choose a Model"
        )
        self.auto_place.set_caption(
            "Searching…" if self._editor.auto_place.is_waiting else "Auto-place"
        )
        self.goal.setEnabled(placement is not None)
        tuned = describe_tuning(placement.config.workload.tuning) if placement else ()
        self.advanced.set_caption(f"Advanced ({len(tuned)})…" if tuned else "Advanced…")
        self.advanced.setToolTip(plain_tooltip(", ".join(tuned)))
        self._show_verdict()
        self._commands.enable(
            {
                Command.UNDO: placement and plan_draft.history.past,
                Command.REDO: placement and plan_draft.history.future,
                Command.AUTO_PLACE: placement,
                Command.SPREAD: placement and plan_draft.search.spread,
                Command.TUNING: placement,
                Command.COPY_PLAN: placement,
            }
        )

    def _state(self) -> tuple[str, Tone]:
        placement = self._plan_draft.placement
        if placement is None:
            return "", "muted"
        if any(problem.code != "memory" for problem in placement.problems):
            return counted(len(placement.problems), "problem"), "danger"
        if placement.problems:
            return "Does not fit", "danger"
        return ("Checking…", "muted") if placement.awaits_draft_model else ("Fits", "good")

    def _show_verdict(self) -> None:
        state, tone = self._state()
        if (preview := self._editor.preview) and preview.verdict != "refused":
            state, tone = ("Would fit", "good") if preview.fits else ("Would not fit", "danger")
        prediction = self._editor.shown_prediction
        self.verdict.set_message(
            f"{about_rate(prediction)}, {state.lower()}" if prediction else state, tone
        )
        known = predicted_figures(prediction) if prediction else {}
        lines = (f"{title}: {figure}" for title, figure in known.items())
        self.verdict.setToolTip(plain_tooltip("\n".join([*lines, self._editor.shown_basis])))

    def _populate_goals(self, menu: QMenu) -> None:
        populate_goal_menu(menu, self._editor)

    def _tune(self) -> None:
        if placement := self._plan_draft.placement:
            TuningSheet(self, placement, self._plan_draft.tune).open()

    def _copy_plan(self) -> None:
        if placement := self._plan_draft.placement:
            QApplication.clipboard().setText(str(placement.plan))

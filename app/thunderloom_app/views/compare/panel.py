"""The list of measured plans, under a sentence that says whether more Macs are worth it."""

from functools import partial

from PySide6.QtWidgets import QStackedWidget, QWidget

from thunderloom.models.catalogue import model_title
from thunderloom.planner.comparison import ComparedPlan, verdict
from thunderloom_app.state.metrics.comparison import PlanComparison
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.compare.plan_row import ComparedRow, CompareTitles
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.dialogs import ask
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area

_HOW = (
    "The best few plans, the best single Mac among them, are each loaded and timed. That may take "
    "minutes, and other requests would spoil it. The fastest is left running, and is remembered."
)


class ComparePanel(QWidget):
    def __init__(
        self, comparison: PlanComparison, plan_draft: PlanDraft, commands: Commands
    ) -> None:
        super().__init__()
        self._comparison = comparison
        self._plan_draft = plan_draft
        self._commands = commands
        self.verdict = Label(wrap=True)
        self.plans = KeyedList[ComparedPlan, ComparedRow](partial(ComparedRow, plan_draft), gap=4)
        self.tools = as_widget(row(Button.from_action(commands[Command.FORGET_MEASUREMENTS])))
        self._empty = EmptyState("gauge")
        content = column(
            self.verdict, CompareTitles(), self.plans, STRETCH, gap=4, margins=(16, 2, 16, 8)
        )
        self._table = scroll_area(as_widget(content))
        self._pages = QStackedWidget()
        self._pages.addWidget(self._empty)
        self._pages.addWidget(self._table)
        self.setLayout(column(self._pages))
        commands.bind(
            {
                Command.FIND_FASTEST: self._ask_to_time,
                Command.FORGET_MEASUREMENTS: self._ask_to_forget,
            }
        )
        comparison.changed.connect(self._refresh)
        plan_draft.changed.connect(self._enable)
        self._refresh()

    @property
    def _title(self) -> str:
        return model_title(self._plan_draft.model or "")

    def _refresh(self) -> None:
        rows = self._comparison.rows
        self.plans.set_items(rows or ())
        self._pages.setCurrentWidget(self._table if rows else self._empty)
        if rows:
            self.verdict.setText(f"{self._title}. {verdict(rows)}")
        elif rows is None:
            self._empty.set_message(
                "Compare plans", "The speeds of the model on the board show here."
            )
        else:
            detail = "Each plan that answers gets a row here. Find the Fastest times the best few."
            self._empty.set_message(f"No plan has run {self._title} yet", detail)
        self._enable()

    def _enable(self) -> None:
        is_free = self._comparison.progress is None
        self._commands.enable(
            {
                Command.FIND_FASTEST: is_free and self._plan_draft.placement,
                Command.FORGET_MEASUREMENTS: is_free and self._comparison.rows,
            }
        )
        self.plans.update()

    def _ask_to_time(self) -> None:
        def start() -> None:
            self._commands[Command.COMPARE].setChecked(True)
            self._comparison.find_fastest()

        ask(self, f"Find the fastest plan for {self._title}?", _HOW, ("Start", start))

    def _ask_to_forget(self) -> None:
        detail = "Its remembered plan, context and advanced settings are forgotten too."
        ask(
            self,
            f"Forget the measurements of {self._title}?",
            detail,
            ("Forget", self._comparison.forget),
        )

"""The Profile tab, which times each component of a model on each Mac."""

from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtGui import QAction, QShowEvent
from PySide6.QtWidgets import QMenu, QWidget

from thunderloom.domain.profile import PHASE_TITLES, Phase
from thunderloom.models.catalogue import model_title, planning_models
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.metrics.profiles import ProfileRunner
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.keyed_list import KeyedList
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, row, scroll_area
from thunderloom_app.views.controls.menu_items import add_item
from thunderloom_app.views.controls.notice import Notice, NoticeList
from thunderloom_app.views.controls.segmented_control import SegmentedControl
from thunderloom_app.views.placement.model_menu import populate_model_menu
from thunderloom_app.views.profile.mac_profile import MacProfileCard
from thunderloom_app.views.theme.colours import mac_colour

_CONTEXTS = (128, 512, 2048, 8192, 32_768, 131_072)
_INTRO = (
    "Each Mac times every component of the model for a few seconds. "
    "No weights are downloaded, and the model need not fit."
)
_PROJECTION = "Speeds are projected for the whole model on one Mac, as if it fitted."


class ProfilePage(QWidget):
    started = Signal()

    def __init__(
        self, profiles: ProfileRunner, agent: AgentState, plan_draft: PlanDraft, commands: Commands
    ) -> None:
        """Until a model is chosen here, the tab uses the one on the Placement board."""
        super().__init__()
        self._profiles = profiles
        self._agent = agent
        self._plan_draft = plan_draft
        self._commands = commands
        self.model = Button(name="Model").with_menu(self._populate_models)
        self.context = Button(name="Context").with_menu(self._populate_contexts)
        self.phase = SegmentedControl[Phase]("Step", PHASE_TITLES, "decode")
        self._start = Button.from_action(commands[Command.PROFILE], "Profile", "primary")
        self._cancel = Button.from_action(commands[Command.CANCEL_PROFILE], "Cancel")
        self._notices = NoticeList()
        self.macs = KeyedList[str, MacProfileCard](
            lambda name: MacProfileCard(name, mac_colour(agent.status, name)), gap=10
        )
        self._empty = EmptyState("gauge")
        self._projection = as_widget(
            row(self.phase, 4, Label(_PROJECTION, "small", "muted", wrap=True))
        )

        tools = row(self.model, self.context, STRETCH, self._start, self._cancel)
        results = as_widget(
            column(self._notices, self.macs, STRETCH, gap=10, margins=(16, 0, 16, 16))
        )
        self._results = scroll_area(results)
        top = column(tools, self._projection, gap=10, margins=(16, 12, 16, 0))
        self.setLayout(column(top, self._results, self._empty, gap=10, grow=self._results))

        commands.bind({Command.PROFILE: self._profile, Command.CANCEL_PROFILE: profiles.cancel})
        for source in (profiles, agent, plan_draft, self.phase):
            source.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, _: QShowEvent) -> None:
        self._refresh()

    @property
    def _model(self) -> str | None:
        return self._profiles.model or self._plan_draft.model

    def _profile(self) -> None:
        if model := self._model:
            self._profiles.profile(model, again=bool(self._profiles.finished))
            self.started.emit()

    def _populate_models(self, menu: QMenu) -> None:
        choose = partial(self._profiles.choose, context_tokens=self._profiles.context_tokens)
        populate_model_menu(menu, self, self._agent.status, self._model, choose)
        built_in = QMenu("Well-Known Models", menu)
        menu.addMenu(built_in).setMenuRole(QAction.MenuRole.NoRole)
        for model in planning_models():
            add_item(built_in, model.title, partial(choose, model.title))

    def _populate_contexts(self, menu: QMenu) -> None:
        profiles = self._profiles
        for tokens in _CONTEXTS:
            choose = partial(profiles.choose, profiles.model, tokens)
            add_item(menu, f"{tokens:,} tokens", choose, checked=tokens == profiles.context_tokens)

    def _refresh(self) -> None:
        profiles, model, connected = self._profiles, self._model, self._agent.phase == "connected"
        running = profiles.is_running
        self._commands.enable(
            {Command.PROFILE: connected and model and not running, Command.CANCEL_PROFILE: running}
        )
        if not self.isVisible():
            return
        self.model.set_caption(model_title(model) if model else "Choose a Model")
        self.context.set_caption(f"Context {profiles.context_tokens:,}")
        self._start.set_caption("Profile Again" if profiles.finished else "Profile")
        self._start.setVisible(not running)
        self._cancel.setVisible(running)
        self._projection.setVisible(bool(profiles.finished))
        self._notices.set_items(map(Notice.from_problem, profiles.problems))
        updates = (profiles.news.get(node.name) for node in self._agent.status.nodes)
        shown = {news.node: news for news in updates if news and not news.problem}
        self.macs.set_items(shown)
        for name, news in shown.items():
            self.macs.rows[name].present(news, self.phase.value)
        self._results.setVisible(bool(shown or profiles.problems))
        self._empty.setHidden(bool(shown or profiles.problems))
        if running:
            self._empty.set_message("Reading the model's config…")
        elif connected:
            self._empty.set_message("See where each token's time goes", _INTRO)
        else:
            self._empty.set_message("Not connected", "Your Macs' profiles appear here.")

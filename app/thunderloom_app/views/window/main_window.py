"""The main window, which builds the screens and connects them."""

import sys
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import QMainWindow, QStackedWidget, QWidget

from thunderloom.models.references import SEVERAL_MODELS
from thunderloom_app.state.app_state import AppState
from thunderloom_app.state.background import Problems
from thunderloom_app.state.manual import write_manual
from thunderloom_app.views.activity.page import ActivityPage
from thunderloom_app.views.api.page import ApiPage
from thunderloom_app.views.benchmark.sheet import open_benchmark
from thunderloom_app.views.chat.panel import ChatPanel
from thunderloom_app.views.cluster.page import ClusterPage
from thunderloom_app.views.cluster.tabs import ClusterTabs
from thunderloom_app.views.commands import Command, Commands
from thunderloom_app.views.compare.panel import ComparePanel
from thunderloom_app.views.controls.desktop import bring_forward, reveal
from thunderloom_app.views.controls.dialogs import show_problems
from thunderloom_app.views.controls.layouts import column
from thunderloom_app.views.controls.surfaces import Splitter, Surface
from thunderloom_app.views.first_run.page import FirstRunPage
from thunderloom_app.views.menu_bar.item import MenuBarItem
from thunderloom_app.views.models.page import ModelsPage
from thunderloom_app.views.placement.page import PlacementPage
from thunderloom_app.views.planner.page import PlannerPage
from thunderloom_app.views.plots.panel import PlotsPanel
from thunderloom_app.views.plots.tabs import SpeedTabs
from thunderloom_app.views.profile.page import ProfilePage
from thunderloom_app.views.settings.rows import LoginRow
from thunderloom_app.views.settings.this_mac_commands import ThisMacCommands
from thunderloom_app.views.settings.window import SettingsWindow
from thunderloom_app.views.shared_commands import CommandScope, SharedCommands
from thunderloom_app.views.window.about import open_about
from thunderloom_app.views.window.board_splitter import BoardSplitter
from thunderloom_app.views.window.menus import build_menus
from thunderloom_app.views.window.notices import WindowNotices
from thunderloom_app.views.window.quit_handler import QuitHandler
from thunderloom_app.views.window.saved_layout import LayoutSaver
from thunderloom_app.views.window.self_test_sheet import SelfTestSheet
from thunderloom_app.views.window.sidebar import Sidebar
from thunderloom_app.views.window.standard_commands import bind_standard_commands

_REVEAL_CHAT = (
    Command.NEW_CHAT,
    Command.HISTORY,
    Command.EDIT_MESSAGE,
    Command.ATTACH,
    Command.UNDO_DELETE,
    Command.RESET_LAYOUT,
)


class MainWindow(QMainWindow):
    def __init__(self, state: AppState, *, has_dock: bool = sys.platform == "darwin") -> None:
        super().__init__()
        self.state = state
        agent, deployments = state.agent, state.deployments
        self.commands = commands = Commands(self)
        self.quit_handler = QuitHandler(self, agent, deployments, has_dock=has_dock)
        self.notices = WindowNotices(state, self.quit_handler.restart_requested.emit)
        self.this_mac_commands = own = ThisMacCommands(state, commands, self._visible_window)
        self.settings = SettingsWindow(self, state, commands, own)
        self.menu_bar_item = MenuBarItem(self, state, commands, own)
        self.first_run = FirstRunPage(
            agent, state.model_store, LoginRow(state.installation, own.login)
        )
        state.sharing.refused.connect(lambda *_: bring_forward(self))  # before its sheet opens
        self.sidebar = Sidebar(agent, state.api, state.model_store, commands)
        self._board_commands = board_commands = SharedCommands(commands)
        self.placement = PlacementPage(
            state.editor,
            deployments,
            state.profiles,
            state.comparison,
            state.model_store,
            state.sharing,
            agent,
            state.saved_plans,
            CommandScope(board_commands),
        )
        self.planner = PlannerPage(state.planner, CommandScope(board_commands))
        self.plots = PlotsPanel(state.metrics, state.adviser, agent, commands)
        self.compare = ComparePanel(state.comparison, state.plan_draft, commands)
        self.speed_tabs = SpeedTabs(self.plots, self.compare, commands)
        self.cluster = ClusterPage(agent, state.sharing, commands)
        self.profile = ProfilePage(state.profiles, agent, state.plan_draft, commands)
        self.cluster_tabs = ClusterTabs(self.cluster, self.profile)
        self.models = ModelsPage(
            state.model_store, state.fits, state.checks, state.model_search, agent, commands
        )
        self.api = ApiPage(state.api, agent, commands)
        self.activity = ActivityPage(state.activity, agent, commands)
        self.chat = ChatPanel(state, commands)
        self._build_layout()
        self._bind_commands()
        build_menus(self.menuBar(), commands)

        self.first_run.finished.connect(self._finish_first_run)
        self.profile.started.connect(partial(self._show_cluster, self.profile))
        self.sidebar.mac_chosen.connect(self._show_mac)
        self.sidebar.model_chosen.connect(self._show_model)
        self.models.details.use_requested.connect(self._show_model)
        self.models.show_requested.connect(partial(self.show_screen, Command.SHOW_MODELS))
        self.menu_bar_item.model_chosen.connect(self._show_model)
        self.menu_bar_item.model_chosen.connect(commands[Command.SHOW_WINDOW].trigger)
        state.plan_draft.spec_failed.connect(self._list_models_in_folder)
        agent.changed.connect(self._enable_start_agent)
        self._enable_start_agent()
        self._last_layout = state.layout.value
        commands[Command.SHOW_CHAT].setChecked(state.layout.value.chat_shown)
        self.show_screen(Command.SHOW_PLACEMENT)
        self.chat.composer.setFocus()

    def show_screen(self, screen: Command) -> None:
        self._root_pages.setCurrentWidget(self._main_view)
        self.commands[Command.FILL_WINDOW].setChecked(False)
        self._screens.setCurrentIndex(list(self.sidebar.screens).index(screen))
        self.sidebar.set_current(screen)
        is_planner = screen is Command.SHOW_PLANNER
        self.commands.enable({Command.SHOW_CHAT: not is_planner})  # simulated Macs cannot chat
        self._show_chat()
        self.state.layout.update(screen=_screen_name(screen))
        self._board_commands.activate((self.planner if is_planner else self.placement).commands)

    def show_last_screen(self) -> None:
        screens = {_screen_name(screen): screen for screen in self.sidebar.screens}
        self.show_screen(screens.get(self._last_layout.screen, Command.SHOW_PLACEMENT))
        self.commands[Command.FILL_WINDOW].setChecked(self._last_layout.chat_fills_window)

    def show_welcome(self) -> None:
        self._root_pages.setCurrentWidget(self.first_run)

    def closeEvent(self, event: QCloseEvent) -> None:
        event.setAccepted(self.quit_handler.close())

    def _build_layout(self) -> None:
        self._board = board = BoardSplitter(self.placement, self.speed_tabs)
        board.is_automatic = "plots" not in self.state.layout.value.dividers
        others = self.cluster_tabs, self.models, self.planner, self.api, self.activity
        self._screens = _stack(board, *others)
        self._screens.setMinimumWidth(570)
        panes = self.sidebar, self._screens, self.chat
        self._main_view = Splitter(Qt.Orientation.Horizontal, *panes, grow=self._screens)
        self._main_view.setStretchFactor(2, 1)
        self._root_pages = _stack(self._main_view, self.first_run)
        self.setCentralWidget(
            Surface("window", column(self._root_pages, self.notices, gap=0, grow=self._root_pages))
        )
        self.setWindowTitle("Thunderloom")
        dividers = {"plots": (board, 0.39), "chat": (self._main_view, 0.35)}
        self._layout = LayoutSaver(self, self.state.layout, dividers)
        for signal in (self.quit_handler.quit_confirmed, self.quit_handler.restart_requested):
            signal.connect(self._layout.save)

    def _bind_commands(self) -> None:
        bind_standard_commands(self, self.commands)
        self.commands.bind(
            {
                **{screen: partial(self.show_screen, screen) for screen in self.sidebar.screens},
                Command.BENCHMARK: self._open_benchmark,
                Command.START_AGENT: self.state.agent.start,
                Command.WELCOME: self.show_welcome,
                Command.SETTINGS: partial(bring_forward, self.settings),
                Command.RESET_LAYOUT: self._reset_layout,
                Command.COMPARE: partial(self.show_screen, Command.SHOW_PLACEMENT),
                Command.FIND_FASTEST: partial(self.show_screen, Command.SHOW_PLACEMENT),
                Command.MANUAL: self._open_manual,
                Command.SHOW_LOGS: partial(reveal, self.state.home.logs),
                Command.ABOUT: lambda: open_about(self._visible_window(), self.state.this_mac.node),
                Command.STOP_AND_QUIT: self.quit_handler.stop_agent_and_quit,
                Command.SELF_TEST: lambda: SelfTestSheet(self, self.state.self_test).open(),
                Command.QUIT: self.quit_handler.quit,
            }
        )
        chat = self.commands[Command.SHOW_CHAT]
        fill = self.commands[Command.FILL_WINDOW]
        chat.toggled.connect(lambda shown: fill.setChecked(shown and fill.isChecked()))
        chat.toggled.connect(self._show_chat)
        fill.toggled.connect(lambda fills: chat.setChecked(fills or chat.isChecked()))
        fill.toggled.connect(self._show_chat)
        self.commands.bind({Command.RESET_LAYOUT: partial(fill.setChecked, False)})
        self.commands.bind(dict.fromkeys(_REVEAL_CHAT, partial(chat.setChecked, True)))

    def _open_manual(self) -> None:
        write = partial(write_manual, self.state.home.path / "manual")
        self.state.background.on_disk(write, reveal, partial(show_problems, self))

    def _reset_layout(self) -> None:
        self._layout.reset()
        self._board.is_automatic = True
        self._board.fit()

    def _visible_window(self) -> QWidget:
        window = self.settings if self.settings.isActiveWindow() else self
        bring_forward(window)
        return window

    def _show_chat(self) -> None:
        chat = self.commands[Command.SHOW_CHAT]
        fills = self.commands[Command.FILL_WINDOW].isChecked()
        self.chat.setVisible(fills or (chat.isChecked() and chat.isEnabled()))
        self.sidebar.setVisible(not fills)
        self._screens.setVisible(not fills)
        self.state.layout.update(chat_shown=chat.isChecked(), chat_fills_window=fills)

    def _open_benchmark(self) -> None:
        state = self.state
        open_benchmark(self, state.benchmark, state.deployments, state.plan_draft.model)

    def _finish_first_run(self, model: str | None) -> None:
        self.state.preferences.update(welcomed=True)
        self.show_screen(Command.SHOW_PLACEMENT)
        if model:
            self.state.run_model(model)
            self.placement.explain_spreading(model)
            self.commands[Command.SHOW_CHAT].setChecked(True)
            self.chat.composer.setFocus()

    def _show_mac(self, name: str) -> None:
        self.cluster.select(name)
        self._show_cluster(self.cluster)

    def _show_cluster(self, tab: QWidget) -> None:
        self.cluster_tabs.tab.choose(tab)
        self.show_screen(Command.SHOW_CLUSTER)

    def _show_model(self, model: str) -> None:
        self.state.deployments.activate(model)
        if model != self.state.plan_draft.model:
            self.state.plan_draft.choose(model)
        self.show_screen(Command.SHOW_PLACEMENT)

    def _list_models_in_folder(self, problems: Problems) -> None:
        if problems[0].field == SEVERAL_MODELS and (folder := self.state.plan_draft.model):
            self.models.look_up(folder)

    def _enable_start_agent(self) -> None:
        self.commands.enable({Command.START_AGENT: self.state.agent.phase == "lost"})


def _screen_name(screen: Command) -> str:
    return screen.name.removeprefix("SHOW_").lower()


def _stack(*pages: QWidget) -> QStackedWidget:
    stack = QStackedWidget()
    for page in pages:
        stack.addWidget(page)
    return stack

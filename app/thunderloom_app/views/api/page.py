"""The API screen."""

from collections.abc import Iterator

from PySide6.QtCore import QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QStackedWidget

from thunderloom.models.catalogue import model_title
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.settings.api import ApiController
from thunderloom_app.views.api.coding_agents import CodingAgents
from thunderloom_app.views.api.on_demand_card import OnDemandCard
from thunderloom_app.views.api.recent_requests import RecentRequests
from thunderloom_app.views.api.server_card import ServerCard
from thunderloom_app.views.commands import Commands
from thunderloom_app.views.controls.button import Button
from thunderloom_app.views.controls.empty_state import EmptyState
from thunderloom_app.views.controls.label import Label
from thunderloom_app.views.controls.layouts import STRETCH, as_widget, column, scroll_area
from thunderloom_app.views.controls.notice import Notice, NoticeList


class ApiPage(QStackedWidget):
    def __init__(self, api: ApiController, agent: AgentState, commands: Commands) -> None:
        super().__init__()
        self._api = api
        self._agent = agent
        self.notices = NoticeList()
        self.server = ServerCard(api, commands)
        self.on_demand = OnDemandCard(api, commands)
        self.coding_agents = CodingAgents(api, commands)
        self.requests = RecentRequests(api)
        self._poll = QTimer(self, interval=1000)
        self._poll.timeout.connect(api.poll)
        self._retry = Button("Try Again", api.refresh)
        self._empty = EmptyState("api", self._retry)
        parts = Label("API", "heading"), self.notices, self.server, self.on_demand, 4
        self._content = scroll_area(
            as_widget(
                column(*parts, self.coding_agents, 4, self.requests, STRETCH, gap=10, margins=16)
            )
        )
        self.addWidget(self._empty)
        self.addWidget(self._content)
        api.changed.connect(self._refresh)
        self._refresh()

    def showEvent(self, _: QShowEvent) -> None:
        self._api.refresh()
        self._poll.start()

    def hideEvent(self, _: QHideEvent) -> None:
        self._poll.stop()

    def _refresh(self) -> None:
        api = self._api
        self.setCurrentWidget(self._content if api.state else self._empty)
        self.notices.set_items(self._collect_notices())
        self._retry.setVisible(bool(api.problems))
        if api.problems:
            self._empty.set_message(api.problems[0].cause, api.problems[0].fix)
        else:
            title = "Not connected" if self._agent.phase == "lost" else "Starting…"
            self._empty.set_message(title, "Other apps reach your models from here.")

    def _collect_notices(self) -> Iterator[Notice]:
        api = self._api
        yield from map(Notice.from_problem, api.problems)
        if api.state and (problem := api.state.problem):
            yield Notice("danger", problem.cause, problem.fix, "Try Again", self._serve)
        wanted = api.state.settings.default_model if api.state and api.state.urls else None
        if wanted and api.default and wanted not in api.models:
            cause = f"The default model, {model_title(wanted)}, is not running."
            yield Notice("warning", cause, "Requests that name no model are refused until it runs.")

    def _serve(self) -> None:
        self._api.change(enabled=True)

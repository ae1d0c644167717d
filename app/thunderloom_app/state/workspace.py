"""Builds and connects all of the app's state. Each view takes only the parts that it shows."""

from functools import partial

from thunderloom.domain.deployment import DeployRequest
from thunderloom.protocol.home import Home
from thunderloom_app.state.activity import Activity
from thunderloom_app.state.advice import Adviser
from thunderloom_app.state.agent import Agent
from thunderloom_app.state.api_service import ApiService
from thunderloom_app.state.background import BackgroundRunner, Problems
from thunderloom_app.state.benchmark import Benchmark
from thunderloom_app.state.chat_history import ChatHistory
from thunderloom_app.state.chat_store import ChatStore
from thunderloom_app.state.conversation import Conversation
from thunderloom_app.state.deployments import Deployments
from thunderloom_app.state.draft import Draft
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.fits import Fits
from thunderloom_app.state.installation import Installation
from thunderloom_app.state.library import Library
from thunderloom_app.state.metrics import Metrics
from thunderloom_app.state.model_search import ModelSearch
from thunderloom_app.state.offers import Offers
from thunderloom_app.state.own_mac import OwnMac
from thunderloom_app.state.plan_editor import PlanEditor
from thunderloom_app.state.planner import Planner
from thunderloom_app.state.preferences import Layout, Preferences, SavedPlans
from thunderloom_app.state.profiles import Profiles
from thunderloom_app.state.self_test import SelfTest
from thunderloom_app.state.sharing import Sharing


class Workspace:
    def __init__(self, home: Home, local_nodes: int = 0) -> None:
        home.create()
        self.home = home
        self.background = background = BackgroundRunner()
        self.preferences = StoredFile(background, home.path / "window.json", Preferences())
        self.saved_plans = StoredFile(background, home.path / "plans.json", SavedPlans())
        self.layout = StoredFile(background, home.path / "layout.json", Layout())
        self.installation = Installation(background)
        self.agent = Agent(background, home, local_nodes)
        self.own_mac = OwnMac(self.agent)
        self.deployments = Deployments(self.agent, self.preferences)
        self.sharing = Sharing(self.agent)
        self.offers = Offers(self.agent, self.deployments, self.sharing)
        self.activity = Activity(self.agent, background)
        self.api = ApiService(self.agent, self.deployments)
        self.library = Library(self.agent)
        self.fits = Fits(self.agent, self.library, background)
        self.model_search = ModelSearch(background)
        goal = self.preferences.value.goal or "reply"
        self.draft = Draft(self.agent, self.agent.describe, background, goal)
        self.editor = PlanEditor(self.draft)
        self.planner = Planner(background, home.path / "planner.json", self.agent)
        self.metrics = Metrics(self.agent, self.deployments, self.activity, background)
        self.benchmark = Benchmark(self.agent)
        self.self_test = SelfTest(background, home)
        self.profiles = Profiles(self.agent)
        self.adviser = Adviser(self.agent, self.deployments, self.profiles, background)
        self.history = ChatHistory(background, ChatStore(home.path / "chats.sqlite"))
        self.conversation = Conversation(
            self.agent, self.deployments, self.history, self.preferences.value.chat
        )
        self._pending_request: DeployRequest | None = None
        self.agent.connected.connect(self._choose_model)
        self.draft.spec_read.connect(lambda model: self.preferences.update(model=model))
        self.draft.spec_failed.connect(self._ask_for_token)
        self.editor.auto.goal_chosen.connect(lambda goal: self.preferences.update(goal=goal))

    def start(self) -> None:
        self.agent.start()
        self.history.search("")
        self.installation.start()

    def run_model(self, model: str, *, spread: bool = False) -> None:
        """Once the agent is up, deploy `model` on the automatic plan unless it already runs."""
        self._pending_request = DeployRequest(
            model=model, goal=self.preferences.value.goal, spread=spread
        )
        if self.agent.phase == "connected":
            self._choose_model()

    def close(self) -> None:
        self.conversation.interrupt()
        self.background.close()

    def _choose_model(self) -> None:
        active = self.deployments.active
        running = active.model if active else None
        if request := self._pending_request:
            self._pending_request = None
            self.draft.choose(request.model, then=partial(self._deploy_unless_running, request))
        elif model := self.draft.model or running or self.preferences.value.model:
            self.draft.choose(model)

    def _ask_for_token(self, problems: Problems) -> None:
        if (model := self.draft.model) and problems[0].code == "token":
            self.library.needs_token.emit(problems[0], lambda: self.draft.choose(model))

    def _deploy_unless_running(self, request: DeployRequest, model: str) -> None:
        if any(deployment.model == model for deployment in self.deployments.live):
            self.deployments.activate(model)
        else:
            self.deployments.deploy(request.model_copy(update={"model": model}))

"""Builds and connects all of the app's state. Each view takes only the parts that it shows."""

from functools import partial

from thunderloom.domain.deployment import DeployRequest
from thunderloom.planner.history import remembered_request
from thunderloom.protocol.home import Home
from thunderloom_app.state.agent import AgentState
from thunderloom_app.state.background import BackgroundRunner, Problems
from thunderloom_app.state.chat.attaching import Attacher
from thunderloom_app.state.chat.conversation import Conversation
from thunderloom_app.state.chat.history import ChatHistory
from thunderloom_app.state.chat.meter import ContextMeter
from thunderloom_app.state.chat.replies import Replies
from thunderloom_app.state.chat.store import ChatStore
from thunderloom_app.state.chat.transfer import ChatTransfer
from thunderloom_app.state.cluster.activity import ActivityState
from thunderloom_app.state.cluster.offers import Offers
from thunderloom_app.state.cluster.sharing import MacSharing
from thunderloom_app.state.deployments import DeploymentList
from thunderloom_app.state.files import StoredFile
from thunderloom_app.state.metrics.benchmark import BenchmarkRunner
from thunderloom_app.state.metrics.comparison import PlanComparison
from thunderloom_app.state.metrics.live_metrics import LiveMetrics
from thunderloom_app.state.metrics.plan_advice import PlanAdviser
from thunderloom_app.state.metrics.profiles import ProfileRunner
from thunderloom_app.state.models.checks import ModelChecks
from thunderloom_app.state.models.fits import ModelFits
from thunderloom_app.state.models.on_demand import OnDemandModels
from thunderloom_app.state.models.search import ModelSearch
from thunderloom_app.state.models.store import ModelStoreState
from thunderloom_app.state.placement.plan_draft import PlanDraft
from thunderloom_app.state.placement.plan_editor import PlanEditor
from thunderloom_app.state.planner.planner import PlannerState
from thunderloom_app.state.settings.api import ApiController
from thunderloom_app.state.settings.installation import Installation
from thunderloom_app.state.settings.preferences import Preferences, SavedPlans, WindowLayout
from thunderloom_app.state.settings.prefix_cache import PrefixCacheState
from thunderloom_app.state.settings.self_test import SelfTestRunner
from thunderloom_app.state.settings.this_mac import ThisMac


class AppState:
    def __init__(self, home: Home, local_nodes: int = 0) -> None:
        home.create()
        self.home = home
        self.background = background = BackgroundRunner()
        self.preferences = StoredFile(background, home.path / "window.json", Preferences())
        self.saved_plans = StoredFile(background, home.path / "plans.json", SavedPlans())
        self.layout = StoredFile(background, home.path / "layout.json", WindowLayout())
        self.installation = Installation(background)
        self.agent = AgentState(background, home, local_nodes)
        self.this_mac = ThisMac(self.agent)
        self.deployments = DeploymentList(self.agent, self.preferences)
        self.sharing = MacSharing(self.agent)
        self.offers = Offers(self.agent, self.deployments, self.sharing)
        self.activity = ActivityState(self.agent, background)
        self.model_store = ModelStoreState(self.agent)
        self.on_demand = OnDemandModels(self.agent, self.model_store)
        self.api = ApiController(self.agent, self.deployments, self.on_demand)
        self.fits = ModelFits(self.agent, self.model_store, background)
        self.checks = ModelChecks(self.agent, self.model_store, self.fits)
        self.model_search = ModelSearch(background)
        goal = self.preferences.value.goal or "reply"
        self.plan_draft = PlanDraft(self.agent, self.agent.describe, background, goal)
        self.editor = PlanEditor(self.plan_draft)
        self.planner = PlannerState(background, home.path / "planner.json", self.agent)
        self.metrics = LiveMetrics(self.agent, self.plan_draft, self.activity, background)
        self.benchmark = BenchmarkRunner(self.agent)
        self.self_test = SelfTestRunner(background, home)
        self.profiles = ProfileRunner(self.agent)
        self.adviser = PlanAdviser(self.plan_draft, self.deployments)
        self.comparison = PlanComparison(self.agent, self.plan_draft, background)
        self.history = ChatHistory(background, ChatStore(home.path / "chats.sqlite"))
        self.prefix_cache = PrefixCacheState(self.agent)
        self.history.chat_deleted.connect(self.prefix_cache.forget_chat)
        self.replies = Replies(self.agent, self.deployments, self.history)
        self.conversation = Conversation(
            self.deployments, self.on_demand, self.history, self.replies, self.preferences
        )
        self.context_meter = ContextMeter(self.agent, self.conversation)
        self.attacher = Attacher(background, self.conversation)
        self.chat_transfer = ChatTransfer(background, self.history, self.preferences)
        self._pending_request: DeployRequest | None = None
        self.agent.connected.connect(self._choose_model)
        self.plan_draft.spec_read.connect(lambda model: self.preferences.update(model=model))
        self.plan_draft.spec_failed.connect(self._ask_for_token)
        self.editor.auto_place.goal_chosen.connect(lambda goal: self.preferences.update(goal=goal))

    def start(self) -> None:
        self.agent.start()
        self.history.search("")
        self.conversation.start()
        self.installation.start()

    def run_model(self, model: str) -> None:
        """Once the agent is up, deploy `model` as it last ran, unless it already runs."""
        self._pending_request = DeployRequest(model=model, goal=self.preferences.value.goal)
        if self.agent.phase == "connected":
            self._choose_model()

    def close(self) -> None:
        self.history.save()
        self.background.close()

    def _choose_model(self) -> None:
        active = self.deployments.active
        running = active.model if active else None
        if request := self._pending_request:
            self._pending_request = None
            self.plan_draft.choose(
                request.model, then=partial(self._deploy_unless_running, request)
            )
        elif model := self.plan_draft.model or running or self.preferences.value.model:
            self.plan_draft.choose(model)

    def _ask_for_token(self, problems: Problems) -> None:
        if (model := self.plan_draft.model) and problems[0].code == "token":
            self.model_store.needs_token.emit(problems[0], lambda: self.plan_draft.choose(model))

    def _deploy_unless_running(self, request: DeployRequest, model: str) -> None:
        if any(deployment.model == model for deployment in self.deployments.live):
            self.deployments.activate(model)
        else:
            status = self.agent.status
            is_known = model in status.history.deployments
            request = remembered_request(status, model) if is_known else request
            self.deployments.deploy(request.model_copy(update={"model": model}))

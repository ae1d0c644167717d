"""A deployment: a model that is running or starting under a plan."""

from typing import Annotated, Any, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.node import DeviceChoice, DevicePin
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem
from thunderloom.domain.speed import Goal
from thunderloom.domain.transport import Transport
from thunderloom.domain.tuning import Tuning

DEFAULT_CONTEXT_TOKENS = 8192

WorkerPhase = Literal[
    "waiting", "downloading", "checking", "connecting", "moving", "loading", "ready"
]
DeploymentState = Literal[
    "loading",  # for the first time
    "ready",
    "changing",  # switching to another plan
    "recovering",  # from a fault
    "waiting",  # for a Mac, for memory or for consent; it has no workers
    "failed",  # permanently: it never ran
]
ImprovementPolicy = Literal["offer", "use"]  # when a Mac returns or a link improves


class Workload(Frozen):
    """The KV budget holds `concurrency` sequences of the whole context, or more shorter ones."""

    context_tokens: Annotated[int, Field(ge=16, le=1 << 24)] = DEFAULT_CONTEXT_TOKENS
    concurrency: Annotated[int, Field(ge=1, le=64)] = 1
    tuning: Tuning = Tuning()

    @classmethod
    def default_for(cls, spec: ModelSpec) -> "Workload":
        longest = max(16, spec.short_context or spec.max_context or DEFAULT_CONTEXT_TOKENS)
        return cls(context_tokens=min(DEFAULT_CONTEXT_TOKENS, longest))


class DeployRequest(Frozen):
    """Deploying a model that is already deployed changes that deployment while it serves."""

    model: str  # a Hub id or URL, a catalogue name or an absolute folder
    plan: Plan | None = None  # None: the best that the search finds
    goal: Goal | None = None  # None: the fastest reply, but every local node is used
    spread: bool = False  # with no plan: use every Mac, whatever the goal
    # For the search: the node that each pinned layer must be on.
    pins: dict[int, str] = Field(default_factory=dict)
    context_tokens: Annotated[int, Field(ge=16, le=1 << 24)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=64)] = 1
    tuning: Tuning = Tuning()
    device: DevicePin = "auto"  # other than auto, this overrides each node's own setting
    allow_slow_device: bool = False
    improvements: ImprovementPolicy = "offer"
    remember: bool = True  # once it is ready, this is how the model is deployed by default


class WorkerStatus(Frozen):
    node: str
    phase: WorkerPhase = "waiting"
    progress: float | None = None  # 0 to 1 within the phase
    pid: int | None = None
    weight_bytes: int | None = None  # as the worker's allocator counts them once loaded
    peak_bytes: int | None = None  # the allocator's peak while loading
    device: DeviceChoice | None = None


class DeploymentSpec(Frozen):
    """What a deployment is asked to run."""

    id: str  # stays the same when the plan changes
    epoch: int  # grows with each change and each recovery
    model: str  # the Hub id or folder
    plan: Plan
    workload: Workload
    coordinator: str
    started_by: str | None = None  # the Mac at which it was last applied
    on_demand: bool = False  # a request loaded it, so it downloads nothing and may be unloaded
    device: DevicePin = "auto"
    allow_slow_device: bool = False
    improvements: ImprovementPolicy = "offer"

    @property
    def name(self) -> str:
        return ModelSource(ref=self.model).name

    @property
    def spec_fields(self) -> dict[str, Any]:
        """The spec's own fields, without those that a subclass adds."""
        return {name: getattr(self, name) for name in DeploymentSpec.model_fields}

    def request(self, plan: Plan | None) -> DeployRequest:
        """A request to redeploy with the same settings under `plan`, or the best plan if None."""
        kept = {
            name: self.spec_fields[name]
            for name in self.spec_fields.keys() & DeployRequest.model_fields
        }
        return DeployRequest(**kept | dict(self.workload) | {"plan": plan})


class PlanOffer(Frozen):
    """A plan that the deployment will switch to if a person accepts it."""

    plan: Plan
    reason: str


class Deployment(DeploymentSpec):
    state: DeploymentState
    sources: tuple[ModelSource, ...] = ()  # what it reads; during a change, old and new revisions
    sees_pictures: bool = False
    workers: tuple[WorkerStatus, ...]
    transports: tuple[Transport, ...] = ()  # one for each replica of several nodes
    tallies: tuple[EngineStats, ...] = ()  # one for each replica that has run a step
    # Why it failed, waits or recovers. If it is ready: why the latest change was undone.
    problems: tuple[Problem, ...] = ()
    offer: PlanOffer | None = None

    @property
    def is_live(self) -> bool:
        return self.state != "failed"

    @property
    def is_starting(self) -> bool:
        """Whether it is loading, changing or recovering. Requests wait until that ends."""
        return self.state in ("loading", "changing", "recovering")

    @property
    def takes_requests(self) -> bool:
        """Whether it has been ready before, and serves now or after a short pause."""
        return self.state in ("ready", "changing", "recovering")

    @property
    def has_ready_workers(self) -> bool:
        return self.state in ("ready", "changing") and any(w.phase == "ready" for w in self.workers)

    @property
    def is_answering(self) -> bool:
        return self.is_live and any(tally.running for tally in self.tallies)

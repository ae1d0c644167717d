"""The messages between a worker and its coordinator, one JSON line each.

The worker's own agent relays both ways, between its pipes and the coordinator.
"""

from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.comparison import CompressionEffect
from thunderloom.domain.deployment import WorkerPhase, Workload
from thunderloom.domain.metrics import EngineStats, StepSample
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import DeviceChoice, DevicePin
from thunderloom.domain.plan import Replica
from thunderloom.domain.problem import Problem
from thunderloom.domain.request import FinishReason, Prefill, Request, Token
from thunderloom.domain.ring import Ring
from thunderloom.domain.transport import JacclConfig
from thunderloom.domain.tuning import Compression


class Assignment(Frozen):
    deployment: str
    coordinator: str = ""  # a node id
    epoch: int
    node: str
    spec: ModelSpec
    replica: Replica
    workload: Workload
    device: DevicePin
    address: str | None  # on which it listens for the rank before; None if it runs alone
    secret: str  # known only to this epoch's workers
    timeout_scale: float = 1.0  # multiplies the time after which slow work counts as a stall
    fabric: JacclConfig | None = None  # for RDMA, where only rank 0 listens and so has an address
    internet: bool = True  # whether files that no Mac has may be downloaded

    @property
    def neighbours(self) -> str:
        """The ranks before and after this one, for a message."""
        ring = Ring.of(self.replica)
        hops = (hop for hop in (ring.hops if ring else ()) if self.node in hop)
        return " or ".join(sorted({name for hop in hops for name in hop} - {self.node}))


class ModelFolders(Frozen):
    model: str
    adapter: str | None = None  # unless there is none, or it is in the model's folder


class WorkerConfig(Frozen):
    """A worker's first line: its assignment, and what its own agent adds."""

    assignment: Assignment
    folders: ModelFolders
    device: DevicePin
    float32_fits: bool
    draft_folders: ModelFolders | None = None  # only on a leader
    prefix_folder: str | None = None  # of the prefix cache on disk
    fast_sync: bool = False
    wired_memory: bool = True


class DeviceFacts(Frozen):
    """What `python -m thunderloom.engine.device_facts` prints."""

    device: DeviceChoice
    gpu_ceiling_bytes: int | None
    jaccl: bool = False


class AllReduceProbeConfig(Frozen):
    """What `python -m thunderloom.engine.all_reduce_probe` reads."""

    rank: int
    addresses: tuple[str, ...]  # host:port by rank
    secret: str


class Join(Frozen):
    """Every worker is prepared: form the ring and load."""

    type: Literal["join"] = "join"
    addresses: tuple[str, ...]  # host:port by rank; for RDMA, where each finds rank 0
    dtype: str  # one for a whole tensor stage, or its members' routers would disagree
    largest_send_bytes: int


class Wake(Frozen):
    type: Literal["wake"] = "wake"
    park: int


class ResumeState(Frozen):
    """The tokens already sent to the client, from which other workers can resume a request."""

    # The last one is unfinished.
    sequences: Annotated[tuple[tuple[int, ...], ...], Field(min_length=1)] = ((),)
    since_last_token_ms: float = 0.0  # since its last token


class Submit(Frozen):
    type: Literal["submit"] = "submit"
    request: Request
    resume: ResumeState = ResumeState()
    only_count: bool = False  # answer with one `Prefill`, and run nothing
    attempt: int = 0

    @property
    def key(self) -> str:
        """The worker's name for this attempt, so that an earlier one's output is never taken."""
        return f"{self.request.id}#{self.attempt}"


class Compare(Frozen):
    """Run a fixed passage under each compression, and answer with one `Compared`."""

    type: Literal["compare"] = "compare"
    request_id: str = ""
    compressions: Annotated[tuple[Compression, ...], Field(max_length=16)] = ()


class Abort(Frozen):
    type: Literal["abort"] = "abort"
    request_id: str


class Move(Frozen):
    """For a leader: reshard to other layer ranges or shares. Each worker reports `Ready` again."""

    type: Literal["move"] = "move"
    replica: Replica
    carries_caches: bool  # if false, running requests are prefilled again


WorkerCommand = Annotated[
    Join | Wake | Submit | Compare | Abort | Move, Field(discriminator="type")
]


class Progress(Frozen):
    type: Literal["progress"] = "progress"
    phase: WorkerPhase
    fraction: float | None = None
    pid: int | None = None


class Prepared(Frozen):
    """The device works and the checkpoint is whole. No weight has been read yet."""

    type: Literal["prepared"] = "prepared"
    device: DeviceChoice
    port: int | None


class Ready(Frozen):
    type: Literal["ready"] = "ready"
    device: DeviceChoice
    weight_bytes: int
    peak_bytes: int


class Failed(Frozen):
    """The last event of a worker that did not end on request."""

    type: Literal["failed"] = "failed"
    problem: Problem
    is_secondary: bool = False  # it lost a neighbour, whose own report will say more


class ProgressHeartbeat(Frozen):
    """For the agent's watchdog: the leader made progress, and will again within `allowed_s`."""

    type: Literal["heartbeat"] = "heartbeat"
    allowed_s: float | None


class WakeFollowers(Frozen):
    """The leader has work, and asks for its parked followers to be woken."""

    type: Literal["wake-followers"] = "wake-followers"
    park: int


class Ended(Frozen):
    """The end of one sequence."""

    type: Literal["ended"] = "ended"
    reason: FinishReason
    stop_sequence: str | None = None


class Rejected(Frozen):
    type: Literal["rejected"] = "rejected"
    problem: Problem


class Compared(Frozen):
    type: Literal["compared"] = "compared"
    effects: tuple[CompressionEffect, ...]  # the uncompressed one first


ReplyPart = Annotated[Prefill | Token | Ended | Compared | Rejected, Field(discriminator="type")]


class RequestOutput(Frozen):
    request_id: str
    part: ReplyPart


class EngineOutput(Frozen):
    """Everything that a leader has to report since its last output."""

    type: Literal["output"] = "output"
    replies: tuple[RequestOutput, ...] = ()
    samples: tuple[StepSample, ...] = ()
    stats: EngineStats | None = None


WorkerEvent = Annotated[
    Progress | Prepared | Ready | Failed | ProgressHeartbeat | WakeFollowers | EngineOutput,
    Field(discriminator="type"),
]

"""The routes between agents. All but `HANDSHAKE` need a paired certificate."""

from typing import Annotated, Literal, Self

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import Deployment, DeploymentSpec
from thunderloom.domain.metrics import StepSample
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Link, LinkKind, Node, NodeName, NodeSettings
from thunderloom.domain.plan import Replica
from thunderloom.domain.problem import Problem
from thunderloom.domain.record import DeploymentRecord
from thunderloom.domain.request import Interrupted, Prefill, Request, Token
from thunderloom.protocol.control import Cancel, Generate
from thunderloom.protocol.route import Call, Empty, Stream
from thunderloom.protocol.worker import Assignment, Ended, ResumeState, WorkerCommand, WorkerEvent

_Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2}){1,64}$")]
_Time = Annotated[int, Field(ge=0, lt=1 << 53)]
_Port = Annotated[int, Field(gt=0, lt=1 << 16)]
Addresses = Annotated[tuple[Annotated[str, Field(max_length=300)], ...], Field(max_length=64)]


class RosterEntry(Frozen):
    """A node in the roster. Of two entries for one node, the later change wins."""

    certificate: Annotated[str, Field(max_length=4096)]
    name: NodeName
    addresses: Addresses = ()  # where it was last seen
    joined_ms: _Time = 0  # orders the nodes, and settles who keeps a shared name
    changed_ms: _Time = 0
    removed: bool = False


class RosterUpdate(Frozen):
    entries: tuple[RosterEntry, ...]


class PeerReport(Frozen):
    """An agent's own state, which it streams to its peers. Links name their ends by node id."""

    node: Node
    addresses: Addresses
    roster: tuple[RosterEntry, ...]
    links: tuple[Link, ...]  # every path that starts at this node
    deployments: tuple[Deployment, ...]  # those that it coordinates
    records: tuple[DeploymentRecord, ...] = ()
    is_restarting: bool = False  # for an update, so that nobody takes its models over meanwhile
    neighbours: dict[str, str] = Field(default_factory=dict)  # directly reached peers, by id
    warnings: tuple[Problem, ...] = ()  # that only this agent can work out, for every Mac to show


class AddressUpdate(Frozen):
    """Tells a peer the sender's new addresses."""

    id: str
    addresses: Addresses


class Handshake(Frozen):
    """Pairing takes two rounds on one route: the PAKE's messages, and then proofs of its key."""

    entry: RosterEntry
    message: _Hex
    proof: _Hex | None = None


class FindLink(Frozen):
    """Asks a node about the paths from itself to `target`."""

    target: str  # a node id
    remeasure: bool = False  # even if a measurement is cached


class CheckPath(Frozen):
    """Asks a node whether its path to this address of `target`'s has collapsed."""

    target: str  # a node id
    address: str


class OpenProbe(Frozen):
    """Asks a node to listen for a link probe on one of its addresses."""

    address: str
    secret: _Hex


class ProbeUpdate(Frozen):
    """The first update has the port to connect to. The second has what arrived, and where."""

    port: int | None = None
    bytes_per_s: float | None = None
    size_bytes: int = 0
    interface: str | None = None
    kind: LinkKind = "other"
    misrouted: bool = False


class OpenAllReduceProbe(OpenProbe):
    neighbour: str  # the host:port at which the other probe is reached


class OpenTunnel(Frozen):
    """For an exit: where it listens, and the worker's port. For an entrance: where it connects."""

    peer: str  # the node at the other end
    address: str
    port: _Port


class Leg(Frozen):
    """A direct connection between two nodes. A relayed path has several."""

    source: str
    target: str
    address: str  # the target's

    @classmethod
    def of(cls, link: Link) -> Self:
        return cls(source=link.source, target=link.target, address=link.address)


class OpenRelay(Frozen):
    """Asks the node between two legs to forward traffic from one to the other."""

    inward: Leg
    onward: Leg
    port: _Port  # at the end of the onward leg
    single: bool  # accept only one connection, which is all that MLX or a probe makes


class ResolvedSpec(DeploymentSpec):
    """A deployment's spec, with its model described."""

    spec: ModelSpec


class Coordinate(Frozen):
    """A record that names the receiver as coordinator, and what the sender knows beside it."""

    record: DeploymentRecord
    spec: ModelSpec | None = None  # of the pending deployment
    # From an earlier coordinator:
    epoch: int = 0
    last_good: ResolvedSpec | None = None
    rollback_problems: tuple[Problem, ...] = ()
    samples: tuple[StepSample, ...] = ()


class Attempt(Frozen):
    """One try of a session's request, for the coordinator's router."""

    deployment: str
    request: Request
    resume: ResumeState = ResumeState()
    is_retry: bool = False
    weights: str | None = None  # the revisions that made the tokens so far
    crashes: int = 0  # of workers that ran it, since its last token


class Dispatched(Frozen):
    """The attempt has left the queue for a replica."""

    type: Literal["dispatched"] = "dispatched"
    weights: str


class Retry(Frozen):
    """The last event of an attempt that did not finish. The session should submit another."""

    type: Literal["retry"] = "retry"
    fault: Problem | None = None


AttemptEvent = Annotated[
    Dispatched | Prefill | Token | Interrupted | Ended | Retry, Field(discriminator="type")
]


class WorkerRef(Frozen):
    """Identifies a node's worker."""

    deployment: str
    coordinator: str  # a node id
    epoch: int


class SendCommand(WorkerRef):
    command: WorkerCommand


class ReserveMemory(WorkerRef):
    """Reserves the memory that a running worker needs to reshard to `replica`."""

    replica: Replica


HANDSHAKE = Call[Handshake, Handshake]("handshake", Handshake, Handshake)

PING = Call[Empty, None]("ping", Empty, None)
REPORTS = Stream[Empty, PeerReport]("reports", Empty, PeerReport)
UPDATE_ADDRESSES = Call[AddressUpdate, None]("update-addresses", AddressUpdate, None)
MERGE_ROSTER = Call[RosterUpdate, None]("merge-roster", RosterUpdate, None)
SET_SETTINGS = Call[NodeSettings, None]("set-settings", NodeSettings, None)
FIND_LINK = Call[FindLink, Link]("find-link", FindLink, Link)
OPEN_PROBE = Stream[OpenProbe, ProbeUpdate]("open-probe", OpenProbe, ProbeUpdate)
FIND_PATHS = Call[FindLink, tuple[Link, ...]]("find-paths", FindLink, tuple[Link, ...])
CHECK_PATH = Call[CheckPath, bool]("check-path", CheckPath, bool)  # whether it was found sound
TIME_ALL_REDUCE = Call[FindLink, None]("time-all-reduce", FindLink, None)
OPEN_ALL_REDUCE_PROBE = Stream[OpenAllReduceProbe, int](
    "open-all-reduce-probe", OpenAllReduceProbe, int
)
OPEN_RELAY = Stream[OpenRelay, int]("open-relay", OpenRelay, int)  # lasts as long as the stream
OPEN_TUNNEL_ENTRANCE = Stream[OpenTunnel, int]("open-tunnel-entrance", OpenTunnel, int)
OPEN_TUNNEL_EXIT = Stream[OpenTunnel, int]("open-tunnel-exit", OpenTunnel, int)
COORDINATE = Call[Coordinate, Deployment | None]("coordinate", Coordinate, Deployment | None)
GENERATE = Stream[Attempt, AttemptEvent]("generate", Attempt, AttemptEvent)
COUNT_TOKENS = Call[Generate, int]("count-tokens", Generate, int)
CANCEL = Call[Cancel, None]("cancel", Cancel, None)  # for a session on the receiver

# The stream is the worker's lease: when it closes, or is not renewed, the worker is ended.
HOST_WORKER = Stream[Assignment, WorkerEvent]("host-worker", Assignment, WorkerEvent)
RENEW_LEASE = Call[WorkerRef, None]("renew-lease", WorkerRef, None)
RESERVE_MEMORY = Call[ReserveMemory, None]("reserve-memory", ReserveMemory, None)
SEND_COMMAND = Call[SendCommand, None]("send-command", SendCommand, None)
AWAIT_EXIT = Call[WorkerRef, None]("await-exit", WorkerRef, None)

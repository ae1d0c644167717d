"""The routes between agents. All but `HANDSHAKE` need a paired certificate."""

from typing import Annotated, Literal, Self

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import Deployment, Intent
from thunderloom.domain.metrics import Sample
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Link, LinkKind, Node, NodeName, NodeSettings
from thunderloom.domain.plan import Plan, Replica
from thunderloom.domain.problem import Problem
from thunderloom.domain.request import Interrupted, Prefill, Request, Token
from thunderloom.protocol.route import Call, Empty, Stream
from thunderloom.protocol.worker import Assignment, Command, Ended, WorkerEvent, Written

_Hex = Annotated[str, Field(pattern=r"^([0-9a-f]{2}){1,64}$")]
_Time = Annotated[int, Field(ge=0, lt=1 << 53)]
_Port = Annotated[int, Field(gt=0, lt=1 << 16)]
Addresses = Annotated[tuple[Annotated[str, Field(max_length=300)], ...], Field(max_length=64)]


class Entry(Frozen):
    """A node in the roster. Of two entries for one node, the later change wins."""

    certificate: Annotated[str, Field(max_length=4096)]
    name: NodeName
    addresses: Addresses = ()  # where it was last seen
    joined_ms: _Time = 0  # orders the nodes, and settles who keeps a shared name
    changed_ms: _Time = 0
    removed: bool = False


class Entries(Frozen):
    entries: tuple[Entry, ...]


class Report(Frozen):
    """An agent's own state, which it streams to its peers. Links name their ends by node id."""

    node: Node
    addresses: Addresses
    roster: tuple[Entry, ...]
    links: tuple[Link, ...]  # every path that starts at this node
    deployments: tuple[Deployment, ...]
    neighbours: dict[str, str] = Field(default_factory=dict)  # directly reached peers, by id


class AddressUpdate(Frozen):
    """Tells a peer the sender's new addresses."""

    id: str
    addresses: Addresses


class Handshake(Frozen):
    """Pairing takes two rounds on one route: the PAKE's messages, and then proofs of its key."""

    entry: Entry
    message: _Hex
    proof: _Hex | None = None


class FindLink(Frozen):
    """Asks a node about the paths from itself to `target`."""

    target: str  # a node id
    afresh: bool = False  # even if a measurement is cached


class OpenProbe(Frozen):
    """Asks a node to listen for a link probe on one of its addresses."""

    address: str
    secret: _Hex


class ProbeNews(Frozen):
    """The first update has the port to connect to. The second has what arrived, and where."""

    port: int | None = None
    bytes_per_s: float | None = None
    size_bytes: int = 0
    interface: str | None = None
    kind: LinkKind = "other"
    misrouted: bool = False


class OpenSum(OpenProbe):
    neighbour: str  # the host:port at which the other probe is reached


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


class Order(Intent):
    """A validated deployment, for the agent that will coordinate it."""

    spec: ModelSpec


class Handover(Frozen):
    """Passes a deployment to a new coordinator. Each session then resubmits its own request."""

    epoch: int
    intent: Intent  # what a person last applied
    good: Order  # what to run, or to roll back to
    wanted: Order | None  # a change that is under way
    undone: tuple[Problem, ...]  # why the latest change was rolled back
    samples: tuple[Sample, ...] = ()


class Ask(Frozen):
    """A request for the coordinator's router."""

    deployment: str
    request: Request
    written: Written | None = None  # the output so far, under an earlier coordinator


class Concluded(Frozen):
    type: Literal["concluded"] = "concluded"
    ended: Ended
    plan: Plan


ReplyNews = Annotated[Prefill | Token | Interrupted | Concluded, Field(discriminator="type")]


class OfWorker(Frozen):
    """Identifies a node's worker."""

    deployment: str
    epoch: int


class Tell(OfWorker):
    command: Command


class Reserve(OfWorker):
    """Reserves the memory that a running worker needs to reshard to `replica`."""

    replica: Replica


HANDSHAKE = Call[Handshake, Handshake]("handshake", Handshake, Handshake)

PING = Call[Empty, None]("ping", Empty, None)
REPORTS = Stream[Empty, Report]("reports", Empty, Report)
UPDATE_ADDRESSES = Call[AddressUpdate, None]("update-addresses", AddressUpdate, None)
MERGE_ROSTER = Call[Entries, None]("merge-roster", Entries, None)
SET_SETTINGS = Call[NodeSettings, None]("set-settings", NodeSettings, None)
FIND_LINK = Call[FindLink, Link]("find-link", FindLink, Link)
OPEN_PROBE = Stream[OpenProbe, ProbeNews]("open-probe", OpenProbe, ProbeNews)
FIND_PATHS = Call[FindLink, tuple[Link, ...]]("find-paths", FindLink, tuple[Link, ...])
TIME_SUM = Call[FindLink, None]("time-all-reduce", FindLink, None)
OPEN_SUM = Stream[OpenSum, int]("open-all-reduce-probe", OpenSum, int)
OPEN_RELAY = Stream[OpenRelay, int]("open-relay", OpenRelay, int)  # lasts as long as the stream
COORDINATE = Call[Order, Deployment]("coordinate", Order, Deployment)
TAKE_OVER = Call[Handover, None]("take-over", Handover, None)
REPLY = Stream[Ask, ReplyNews]("generate", Ask, ReplyNews)

# The stream is the worker's lease: when it closes, or is not renewed, the worker is ended.
HOST_WORKER = Stream[Assignment, WorkerEvent]("host-worker", Assignment, WorkerEvent)
RENEW = Call[OfWorker, None]("renew-lease", OfWorker, None)
RESERVE = Call[Reserve, None]("reserve-memory", Reserve, None)
TELL_WORKER = Call[Tell, None]("send-command", Tell, None)
AWAIT_EXIT = Call[OfWorker, None]("await-exit", OfWorker, None)

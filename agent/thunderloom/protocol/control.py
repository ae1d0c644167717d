"""The routes that the window and the command line send to this Mac's agent."""

from typing import Annotated

from pydantic import Field

from thunderloom.domain.api import ApiSettings, ApiState
from thunderloom.domain.base import Frozen
from thunderloom.domain.comparison import CompressionEffect
from thunderloom.domain.deployment import Deployment, DeployRequest, ImprovementPolicy
from thunderloom.domain.metrics import StepSample
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Node, NodeSettings
from thunderloom.domain.request import ReplyEvent, Request
from thunderloom.domain.setup import Remedy, Undo
from thunderloom.domain.status import Status
from thunderloom.protocol.route import Call, Empty, Stream


class Pair(Frozen):
    addresses: Annotated[tuple[str, ...], Field(min_length=1, max_length=32)]
    code: Annotated[str, Field(max_length=64)]


class NodeRef(Frozen):
    node: str


class Configure(NodeRef):
    settings: NodeSettings


class Free(NodeRef):
    force: bool = False  # even if a model that runs on it must then wait


class DescribeModel(Frozen):
    model: str


class DeploymentRef(Frozen):
    deployment: str


class WatchSamples(DeploymentRef):
    after_s: float = 0.0  # `ended_s` of the last sample that the client has


class Generate(DeploymentRef):
    request: Request


class SetImprovements(DeploymentRef):
    improvements: ImprovementPolicy


class Cancel(DeploymentRef):
    request_id: str


STATUS = Call[Empty, Status]("status", Empty, Status)
WATCH = Stream[Empty, Status]("watch", Empty, Status)
NEW_CODE = Call[Empty, str]("new-code", Empty, str)
PAIR = Call[Pair, Node]("pair", Pair, Node)
UNPAIR = Call[NodeRef, None]("unpair", NodeRef, None)
CONFIGURE = Call[Configure, None]("configure", Configure, None)
FREE = Call[Free, None]("free", Free, None)
MEASURE_LINKS = Call[Empty, None]("measure-links", Empty, None)
DESCRIBE = Call[DescribeModel, ModelSpec]("describe", DescribeModel, ModelSpec)
DEPLOY = Call[DeployRequest, Deployment]("deploy", DeployRequest, Deployment)
SET_IMPROVEMENTS = Call[SetImprovements, None]("set-improvements", SetImprovements, None)
API = Call[Empty, ApiState]("api", Empty, ApiState)
CONFIGURE_API = Call[ApiSettings, ApiState]("configure-api", ApiSettings, ApiState)
LEASE_API = Stream[ApiSettings, ApiState]("lease-api", ApiSettings, ApiState)
METRICS = Call[Empty, str]("metrics", Empty, str)  # in Prometheus's text format
SHUT_DOWN = Call[Empty, None]("shut-down", Empty, None)

# These act on this Mac alone, and no peer can send them. Each returns what can be undone.
REVIEW_SETUP = Call[Empty, tuple[Undo, ...]]("review-setup", Empty, tuple[Undo, ...])
APPLY_REMEDY = Call[Remedy, tuple[Undo, ...]]("apply-remedy", Remedy, tuple[Undo, ...])
UNDO_REMEDY = Call[Undo, tuple[Undo, ...]]("undo-remedy", Undo, tuple[Undo, ...])

GENERATE = Stream[Generate, ReplyEvent]("generate", Generate, ReplyEvent)

STOP = Call[DeploymentRef, None]("stop", DeploymentRef, None)
COUNT_TOKENS = Call[Generate, int]("count-tokens", Generate, int)
COMPARE = Call[DeploymentRef, tuple[CompressionEffect, ...]](
    "compare", DeploymentRef, tuple[CompressionEffect, ...]
)
CANCEL = Call[Cancel, None]("cancel", Cancel, None)
SAMPLES = Stream[WatchSamples, tuple[StepSample, ...]](
    "samples", WatchSamples, tuple[StepSample, ...]
)

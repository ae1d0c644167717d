"""The routes that the window and the command line send to this Mac's agent."""

from typing import Annotated

from pydantic import Field

from thunderloom.domain.api import ApiSettings, ApiState
from thunderloom.domain.base import Frozen
from thunderloom.domain.comparison import Effect
from thunderloom.domain.deployment import Deployment, DeployRequest, Improvements
from thunderloom.domain.metrics import Sample
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Node, NodeSettings
from thunderloom.domain.request import ReplyEvent, Request
from thunderloom.domain.setup import Remedy, Undo
from thunderloom.domain.status import Status
from thunderloom.protocol.route import Call, Empty, Stream


class Pair(Frozen):
    addresses: Annotated[tuple[str, ...], Field(min_length=1, max_length=32)]
    code: Annotated[str, Field(max_length=64)]


class OfNode(Frozen):
    node: str


class Configure(OfNode):
    settings: NodeSettings


class Free(OfNode):
    force: bool = False  # even if a model that runs on it must then wait


class OfModel(Frozen):
    model: str


class OfDeployment(Frozen):
    deployment: str


class WatchSamples(OfDeployment):
    after_s: float = 0.0  # `ended_s` of the last sample that the client has


class Generate(OfDeployment):
    request: Request


class SetImprovements(OfDeployment):
    improvements: Improvements


class Cancel(OfDeployment):
    request_id: str


STATUS = Call[Empty, Status]("status", Empty, Status)
WATCH = Stream[Empty, Status]("watch", Empty, Status)
NEW_CODE = Call[Empty, str]("new-code", Empty, str)
PAIR = Call[Pair, Node]("pair", Pair, Node)
UNPAIR = Call[OfNode, None]("unpair", OfNode, None)
CONFIGURE = Call[Configure, None]("configure", Configure, None)
FREE = Call[Free, None]("free", Free, None)
MEASURE_LINKS = Call[Empty, None]("measure-links", Empty, None)
DESCRIBE = Call[OfModel, ModelSpec]("describe", OfModel, ModelSpec)
DEPLOY = Call[DeployRequest, Deployment]("deploy", DeployRequest, Deployment)
SET_IMPROVEMENTS = Call[SetImprovements, None]("set-improvements", SetImprovements, None)
API = Call[Empty, ApiState]("api", Empty, ApiState)
CONFIGURE_API = Call[ApiSettings, ApiState]("configure-api", ApiSettings, ApiState)
SHUT_DOWN = Call[Empty, None]("shut-down", Empty, None)

# These act on this Mac alone, and no peer can send them. Each returns what can be undone.
REVIEW_SETUP = Call[Empty, tuple[Undo, ...]]("review-setup", Empty, tuple[Undo, ...])
APPLY_REMEDY = Call[Remedy, tuple[Undo, ...]]("apply-remedy", Remedy, tuple[Undo, ...])
UNDO_REMEDY = Call[Undo, tuple[Undo, ...]]("undo-remedy", Undo, tuple[Undo, ...])

GENERATE = Stream[Generate, ReplyEvent]("generate", Generate, ReplyEvent)

# An agent forwards these to the deployment's coordinator, which serves them to its peers too.
STOP = Call[OfDeployment, None]("stop", OfDeployment, None)
COUNT_TOKENS = Call[Generate, int]("count-tokens", Generate, int)
COMPARE = Call[OfDeployment, tuple[Effect, ...]]("compare", OfDeployment, tuple[Effect, ...])
CANCEL = Call[Cancel, None]("cancel", Cancel, None)
SAMPLES = Stream[WatchSamples, tuple[Sample, ...]]("samples", WatchSamples, tuple[Sample, ...])

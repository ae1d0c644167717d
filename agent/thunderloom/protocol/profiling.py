"""The profiling routes, and the messages between an agent and its profiler process."""

from typing import Any

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import DevicePin
from thunderloom.domain.problem import Problem
from thunderloom.domain.profile import ContextTokens, ProfileRequest, ProfileTimings, ProfileUpdate
from thunderloom.protocol.route import Stream


class NodeProfileRequest(Frozen):
    """Asks one node for a profile. With the config, it needs neither the model nor the Hub."""

    node: str
    spec: ModelSpec
    config: dict[str, Any]
    context_tokens: ContextTokens
    float32_fits: bool  # in the cluster as a whole, since no plan is known yet
    again: bool  # even if a profile is cached


class ProfilerInput(Frozen):
    """The one line that the profiler process reads."""

    order: NodeProfileRequest
    device: DevicePin
    free_bytes: int


class ProfilerOutput(Frozen):
    """A line that the profiler process writes: progress, and finally the timings or a problem."""

    doing: str = ""
    fraction: float | None = None
    timings: ProfileTimings | None = None
    problem: Problem | None = None


PROFILE = Stream[ProfileRequest, ProfileUpdate]("profile", ProfileRequest, ProfileUpdate)
PROFILE_NODE = Stream[NodeProfileRequest, ProfileUpdate](
    "profile-node", NodeProfileRequest, ProfileUpdate
)

"""The profiling routes, and the messages between an agent and its profiler process."""

from typing import Any

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import DevicePin
from thunderloom.domain.problem import Problem
from thunderloom.domain.profile import ContextTokens, ProfileNews, ProfileRequest, Timings
from thunderloom.protocol.route import Stream


class ProfileOrder(Frozen):
    """Asks one node for a profile. With the config, it needs neither the model nor the Hub."""

    node: str
    spec: ModelSpec
    config: dict[str, Any]
    context_tokens: ContextTokens
    float32_fits: bool  # in the cluster as a whole, since no plan is known yet
    again: bool  # even if a profile is cached


class ProfilerBrief(Frozen):
    """The one line that the profiler process reads."""

    order: ProfileOrder
    device: DevicePin
    free_bytes: int


class ProfilerLine(Frozen):
    """A line that the profiler process writes: progress, and finally the timings or a problem."""

    doing: str = ""
    fraction: float | None = None
    timings: Timings | None = None
    problem: Problem | None = None


PROFILE = Stream[ProfileRequest, ProfileNews]("profile", ProfileRequest, ProfileNews)
PROFILE_NODE = Stream[ProfileOrder, ProfileNews]("profile-node", ProfileOrder, ProfileNews)

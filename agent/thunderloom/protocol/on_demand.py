"""The routes that load stored models on demand."""

from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.on_demand import AvailableModel, LoadEvent, Loading, LoadRequest, Residency
from thunderloom.domain.problem import Problem
from thunderloom.protocol.route import Call, Empty, Stream


class ModelRef(Frozen):
    model: str


class Hold(LoadRequest):
    is_running: bool = False  # its request has already begun, so it is only counted


class Granted(Frozen):
    """The model has its memory, though it may still be loading."""

    type: Literal["granted"] = "granted"
    id: str  # of its deployment or its embedding worker
    epoch: int = 0
    node: str | None = None  # of an embedding worker


class Refused(Frozen):
    """Not an error of the stream, since after one of those the hold is taken again."""

    type: Literal["refused"] = "refused"
    problems: tuple[Problem, ...]


HoldEvent = Annotated[Loading | Granted | Refused, Field(discriminator="type")]

# From clients.
AVAILABLE = Call[Empty, tuple[AvailableModel, ...]]("available", Empty, tuple[AvailableModel, ...])
LOAD = Stream[LoadRequest, LoadEvent]("load", LoadRequest, LoadEvent)

# An agent forwards these to the online Mac with the lowest id.
UNLOAD = Call[ModelRef, None]("unload", ModelRef, None)  # once its requests have finished
RESIDENCIES = Call[Empty, tuple[Residency, ...]]("residencies", Empty, tuple[Residency, ...])

# To that Mac. The model counts as in use for as long as the stream is open.
HOLD = Stream[Hold, HoldEvent]("hold", Hold, HoldEvent)

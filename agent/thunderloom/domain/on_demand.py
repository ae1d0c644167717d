"""Loading a stored model when it is asked for, and unloading it when it is idle."""

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import Deployment, WorkerPhase
from thunderloom.domain.model import ModelSource, Quantisation
from thunderloom.domain.problem import Problem, ThunderloomError

MAX_CONTEXT_TOKENS = 65_536  # that a model gets unasked

_UNITS_S = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_PART = rf"(\d{{1,18}}(?:\.\d{{0,18}})?|\.\d{{1,18}})({'|'.join(_UNITS_S)})"

ModelKind = Literal["chat", "embedding"]


class AvailableModel(Frozen):
    """A model of which the online Macs have every file, so that it loads without the internet."""

    source: ModelSource
    kind: ModelKind
    architecture: str
    parameters: int
    weight_bytes: int
    dtype: str
    quantisation: Quantisation | None = None
    hidden_size: int
    max_context: int | None = None
    sees_pictures: bool = False
    stored_s: float = 0.0  # Unix time

    @property
    def model(self) -> str:
        return self.source.ref


class LoadRequest(Frozen):
    model: str  # an available model's Hub id or folder
    context_tokens: Annotated[int, Field(ge=1)] | None = None  # at least so many, if it has them
    # How long it stays once it is idle. None: as set on the API screen. Negative: indefinitely.
    keep_alive_s: float | None = None
    is_pinned: bool = False  # held for long, so other models do not wait for its room


class Loading(Frozen):
    type: Literal["loading"] = "loading"
    problem: Problem  # what the request waits for

    @classmethod
    def because(cls, cause: str) -> Self:
        return cls(problem=Problem(code="loading", cause=cause, fix="The reply then starts."))

    @classmethod
    def of(cls, deployment: Deployment) -> Self:
        """The progress of the worker that is furthest behind."""
        phases = get_args(WorkerPhase)
        last = min(
            deployment.workers, key=lambda w: (phases.index(w.phase), w.progress or 0), default=None
        )
        done = f", {last.progress:.0%}" if last and last.progress is not None else ""
        if last and last.phase == "downloading":
            return cls.because(f"Copying {deployment.name} to {last.node}{done}.")
        return cls.because(f"Loading {deployment.name}{done}.")


class Loaded(Frozen):
    """The model is not unloaded to make room until the stream that gave this is closed."""

    type: Literal["loaded"] = "loaded"
    deployment: Deployment | None = None  # None for an embedding model
    node: str | None = None  # that runs an embedding model


LoadEvent = Annotated[Loading | Loaded, Field(discriminator="type")]


class Residency(Frozen):
    """A model that was loaded on demand."""

    model: str
    is_idle: bool
    unloads_in_s: float | None = None  # from now, or from its last request's end. None: never.


def parse_duration_s(text: str) -> float:
    """A duration as Go writes one, such as 90s or 1h30m, or a number of seconds."""
    digits = text.strip().removeprefix("-")
    digits += "s" if digits[-1:].isdigit() and not re.search("[a-z]", digits) else ""
    if not re.fullmatch(f"(?:{_PART}){{1,8}}", digits, re.ASCII):
        fix = "Give a number and a unit, such as 90s, 15m or 1h30m."
        raise ThunderloomError.of("input", f"{text[:40]!r} is not a duration.", fix)
    total_s = sum(float(number) * _UNITS_S[unit] for number, unit in re.findall(_PART, digits))
    return -total_s if text.strip().startswith("-") else total_s

"""What each component of a model costs on one node, timed without the model's weights."""

from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.node import DEVICE_TITLES, Device
from thunderloom.domain.problem import Problem
from thunderloom.domain.speed import NodeSpeed

DEFAULT_CONTEXT_TOKENS = 512

Component = Literal[
    "embedding",
    "rms_norm",
    "layer_norm",
    "qkv",
    "rope",
    "partial_rope",
    "attention",
    "output",
    "gate_up",
    "activation",
    "down",
    "experts",
    "residual",
    "logits",
    "other",
]

COMPONENT_TITLES: dict[Component, str] = {
    "embedding": "Embedding",
    "rms_norm": "RMSNorm",
    "layer_norm": "LayerNorm",
    "qkv": "QKV projection",
    "rope": "RoPE",
    "partial_rope": "Partial RoPE",
    "attention": "Attention",
    "output": "Output projection",
    "gate_up": "Gate and up",
    "activation": "Activation",
    "down": "Down",
    "experts": "Experts",
    "residual": "Residual add",
    "logits": "Logits",
    "other": "Other",
}

Phase = Literal["decode", "prefill"]
PHASE_TITLES: dict[Phase, str] = {"decode": "Decode", "prefill": "Prefill"}

ContextTokens = Annotated[int, Field(ge=16, le=1 << 24)]


class StepBreakdown(Frozen):
    """One step through the whole model. A component that the step lacks is absent."""

    tokens: Annotated[int, Field(ge=1)]
    component_ms: Annotated[dict[Component, Annotated[float, Field(gt=0)]], Field(min_length=1)]

    @property
    def total_ms(self) -> float:
        return sum(self.component_ms.values())

    @property
    def tokens_per_second(self) -> float:
        return 1000 * self.tokens / self.total_ms

    @property
    def shares(self) -> dict[Component, float]:
        """Each component's fraction of the step's time, in the order of execution."""
        present = (component for component in COMPONENT_TITLES if component in self.component_ms)
        return {component: self.component_ms[component] / self.total_ms for component in present}


class ProfileTimings(Frozen):
    device: Device
    dtype: str
    context_tokens: ContextTokens  # in the KV cache, including the step's own
    decode: StepBreakdown
    prefill: StepBreakdown
    weights_ms: float  # the time in a decode step for matrix multiplications
    cache_ms: float  # the time in a decode step that grows with the context
    crowding: float = 1.0  # the time of two decode steps at once, over that of one
    scaled: tuple[str, ...] = ()  # what was timed in part and scaled up, as noun phrases

    def of(self, phase: Phase) -> StepBreakdown:
        return self.decode if phase == "decode" else self.prefill

    def describe(self, phase: Phase) -> str:
        step = self.of(phase)
        tokens = "a token" if phase == "decode" else f"for a chunk of {step.tokens} tokens"
        return f"{format_ms(step.total_ms)} {tokens} · {self.conditions}"

    @property
    def conditions(self) -> str:
        return f"{DEVICE_TITLES[self.device]}, {self.dtype}, context of {self.context_tokens:,}"

    @property
    def caveat(self) -> str | None:
        return f"Scaled up from {', '.join(self.scaled)}." if self.scaled else None


class Profile(Frozen):
    fingerprint: str
    measured_s: float  # Unix time
    timings: ProfileTimings
    speed: NodeSpeed


class ProfileRequest(Frozen):
    model: str  # as for a deployment, or a built-in spec, or a folder with only config.json
    nodes: tuple[str, ...] = ()  # none: all that are online
    context_tokens: ContextTokens = DEFAULT_CONTEXT_TOKENS
    bits: str | None = None  # None: as the model is stored
    again: bool = False  # ignore a cached profile


class ProfileUpdate(Frozen):
    """The progress of one node's profiling. The last update has the profile or a problem."""

    node: str
    doing: str = ""
    fraction: float | None = None
    profile: Profile | None = None
    cached: bool = False
    problem: Problem | None = None

    @property
    def is_last(self) -> bool:
        return bool(self.profile or self.problem)


def format_ms(ms: float) -> str:
    return f"{_three_digits(ms / 1000)} s" if ms >= 1000 else f"{_three_digits(ms)} ms"


def format_share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else "<0.1%"


def format_speed(tokens_per_second: float) -> str:
    return _three_digits(tokens_per_second)


def _three_digits(value: float) -> str:
    if value < 0.001:
        return "<0.001"
    return f"{value:,.{sum(value < bound for bound in (1, 10, 100))}f}"

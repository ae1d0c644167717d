"""A short summary of this Mac's status, for the menu bar. Pure."""

from collections import deque
from dataclasses import dataclass
from typing import Literal

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB, format_bytes
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import counted, deployment_state, join_with_dots

IconState = Literal["idle", "busy", "paused", "trouble"]

_READINGS = 6  # a replica reports once a second
_MIN_SPAN_S = 0.5


@dataclass(frozen=True)
class ModelUse:
    """One model's use of this Mac."""

    model: str
    title: str
    detail: str


@dataclass(frozen=True)
class ThisMacSummary:
    icon_state: IconState
    state: str
    uses: tuple[ModelUse, ...] = ()


class TokenRateMeter:
    """Tokens per second over the last few reports, for all the models that use this Mac."""

    def __init__(self) -> None:
        self._readings: deque[tuple[float, int]] = deque(maxlen=_READINGS)

    def observe(self, status: Status, now_s: float) -> None:
        own = _deployments_here(status)
        tokens = sum(stats.generated_tokens for each in own for stats in each.tallies)
        if not any(each.is_answering for each in own):
            self._readings.clear()
        elif not self._readings or tokens > self._readings[-1][1]:
            self._readings.append((now_s, tokens))
        elif tokens < self._readings[-1][1]:  # new workers count from zero
            self._readings.clear()

    @property
    def tokens_per_s(self) -> float | None:
        """Skips the first reading, since the time after it includes prefill."""
        if len(self._readings) < 3:
            return None
        (first_s, first), (last_s, last) = self._readings[1], self._readings[-1]
        return (last - first) / (last_s - first_s) if last_s - first_s >= _MIN_SPAN_S else None


def summarise_this_mac(status: Status, tokens_per_s: float | None) -> ThisMacSummary:
    own = _deployments_here(status)
    uses = tuple(_use(each, status) for each in own)
    stuck = next((each for each in own if each.state in ("waiting", "failed")), None)
    starting = next((each for each in own if each.is_starting), None)
    if status.this_mac.settings.paused:
        is_leaving = bool(status.this_mac.reserved_bytes)
        return ThisMacSummary("paused", "Pausing…" if is_leaving else "Sharing is paused", uses)
    if any(each.is_answering for each in own):
        speed = None if tokens_per_s is None else f"{tokens_per_s:,.1f} tok/s"
        return ThisMacSummary("busy", join_with_dots("Answering", speed), uses)
    if starting:
        return ThisMacSummary("busy", f"{deployment_state(starting)}…", uses)
    if stuck:
        return ThisMacSummary("trouble", "A model needs attention", uses)
    others = [node for node in status.nodes if not node.this_mac]
    online = sum(node.online for node in others)
    peers = f"{online} of {counted(len(others), 'other Mac')} online" if others else "not paired"
    return ThisMacSummary("idle", join_with_dots("Ready" if own else "Idle", peers), uses)


def limit_choices(status: Status) -> list[int]:
    """Memory limits to offer, in bytes: quarters of this Mac's memory, and its current limit."""
    own = status.this_mac
    memory_gb = own.hardware.memory_bytes / GB if own.hardware else 0
    quarters = {round(memory_gb * count / 4) * GB for count in (1, 2, 3)}
    return sorted((quarters | {own.settings.memory_limit_bytes or 0}) - {0})


def _deployments_here(status: Status) -> list[Deployment]:
    return [each for each in status.deployments if status.this_mac.name in each.plan.nodes]


def _use(deployment: Deployment, status: Status) -> ModelUse:
    own, started_by = status.this_mac, deployment.started_by
    stages = (stage for stage in deployment.plan.stages if own.name in stage.nodes)
    layers = counted(sum(len(stage.layers) for stage in stages), "layer")
    held = own.reserved_bytes.get(deployment.id)
    who = "you" if started_by == own.name else started_by
    title = model_title(deployment.model) + (f", for {who}" if who else "")
    state = None if deployment.state == "ready" else deployment_state(deployment)
    return ModelUse(
        deployment.model, title, join_with_dots(layers, format_bytes(held) if held else None, state)
    )

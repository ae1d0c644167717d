"""What is remembered of each model: how it was last deployed, and how fast its plans ran."""

from collections import Counter
from collections.abc import Hashable
from typing import Annotated, Literal

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import DeployRequest, Workload
from thunderloom.domain.metrics import DecodeTiming, PrefillTiming
from thunderloom.domain.plan import Plan

MAX_MODELS = 200
MAX_MEASUREMENTS, MAX_MEASUREMENTS_PER_MODEL = 200, 16

_Rate = Annotated[float, Field(gt=0)]


class LinkSpeed(Frozen):
    source: str
    target: str
    rtt_ms: float
    capacity_bytes_per_s: float
    encrypted: bool = False
    rdma: bool = False


class Conditions(Frozen):
    """The usable Macs and their links, when a plan was measured."""

    devices: dict[str, str] = Field(default_factory=dict)  # by node: what it computes with
    links: tuple[LinkSpeed, ...] = ()


class Throughput(Frozen):
    streams: int
    tokens_per_second: _Rate


class PlanMeasurement(Frozen):
    """One plan's speeds. `domain/figures.py` defines the decode rate."""

    model: str
    fingerprint: str
    plan: Plan
    workload: Workload
    measured_s: float  # Unix time
    conditions: Conditions
    decode_tokens_per_second: _Rate
    context_tokens: int  # in the KV cache, while that was measured
    paces: tuple[DecodeTiming, ...] = ()  # for each replica that has run
    prefill: PrefillTiming | None = None
    throughput: Throughput | None = None
    is_timed: bool = False  # by `tune`, with the same requests for every plan; else seen in use

    @property
    def key(self) -> Hashable:
        return self.model, self.fingerprint, self.plan, self.workload.tuning


class RememberedDeployment(Frozen):
    request: DeployRequest
    applied_s: float  # Unix time


class History(Frozen):
    """Every Mac keeps all of it. Of two entries for the same thing, the later wins."""

    version: Literal[1] = 1
    revision: int = 0  # counts this Mac's changes
    deployments: dict[str, RememberedDeployment] = Field(default_factory=dict)  # by model
    measurements: tuple[PlanMeasurement, ...] = ()  # oldest first
    forgotten_s: dict[str, float] = Field(default_factory=dict)  # by model: when it was cleared

    def of_model(self, model: str, fingerprint: str) -> list[PlanMeasurement]:
        return [m for m in self.measurements if (m.model, m.fingerprint) == (model, fingerprint)]

    def latest_s(self, model: str) -> float:
        """The time of the model's latest entry, which may be by another Mac's clock."""
        times_s = [item.measured_s for item in self.measurements if item.model == model]
        times_s += [self.deployments[model].applied_s] if model in self.deployments else []
        return max([self.forgotten_s.get(model, 0.0), *times_s])

    def merged(self, other: "History") -> "History":
        """Both histories' entries, within the limits. It is `self` if `other` adds nothing."""
        forgotten = sorted(
            [*self.forgotten_s.items(), *other.forgotten_s.items()], key=lambda i: i[1]
        )
        forgotten_s = dict(forgotten[-2 * MAX_MODELS :])
        applied = sorted(
            [*self.deployments.items(), *other.deployments.items()], key=lambda i: i[1].applied_s
        )
        deployments = {
            model: item for model, item in applied if item.applied_s > forgotten_s.get(model, 0)
        }
        latest_first: dict[Hashable, PlanMeasurement] = {}
        counts: Counter[str] = Counter()
        for item in sorted((*self.measurements, *other.measurements), key=lambda m: -m.measured_s):
            is_kept = item.measured_s > forgotten_s.get(item.model, 0)
            if is_kept and item.key not in latest_first:
                counts[item.model] += 1
                if counts[item.model] <= MAX_MEASUREMENTS_PER_MODEL:
                    latest_first[item.key] = item
        merged = History(
            revision=self.revision,
            deployments=dict(
                sorted(deployments.items(), key=lambda i: i[1].applied_s)[-MAX_MODELS:]
            ),
            measurements=tuple(latest_first.values())[:MAX_MEASUREMENTS][::-1],
            forgotten_s=forgotten_s,
        )
        return self if merged == self else merged.model_copy(update={"revision": self.revision + 1})

"""The contents of one Mac's card on the placement board."""

from dataclasses import dataclass, replace

from thunderloom.domain.deployment import Deployment, WorkerStatus
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Node, Role
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.ring import Ring
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes, format_rate
from thunderloom.planner.memory_model.footprint import Footprint
from thunderloom_app.state.formatting import (
    device_title,
    join_with_dots,
    layer_span,
    layers_title,
    link_title,
)
from thunderloom_app.state.placement.pins import Pins

_ROLE_NOTES: dict[Role, str] = {
    "dedicated": "",
    "if-needed": "Used only if needed",
    "never": "Never used",
}


@dataclass(frozen=True)
class HeldLayers:
    replica: int
    layers: range
    label: str
    short_label: str
    is_pinned: bool  # whether any of the layers is pinned


@dataclass(frozen=True)
class MacSummary:
    name: str
    online: bool
    this_mac: bool
    hardware: str
    role: str  # empty for a dedicated Mac
    is_freed: bool
    held_layers: tuple[HeldLayers, ...]
    footprint: Footprint
    available_bytes: int | None  # for this model, after other deployments' reservations
    other_apps_bytes: int  # already subtracted from `available_bytes`
    other_models_bytes: int  # likewise
    limit: str | None  # why models may use less than all its memory
    worker: WorkerStatus | None
    fallback: str | None
    next_hop: str | None  # describes the link to the next Mac in the ring

    @property
    def spare_bytes(self) -> int | None:
        return (
            None
            if self.available_bytes is None
            else self.available_bytes - self.footprint.total_bytes
        )

    @property
    def spare(self) -> str:
        if self.spare_bytes is None:
            return "Memory unknown"
        return (
            f"{format_bytes(abs(self.spare_bytes))} {'short' if self.spare_bytes < 0 else 'free'}"
        )

    @property
    def description(self) -> str:
        parts = {
            "Weights": self.footprint.weight_bytes,
            "KV cache": self.footprint.kv_bytes,
            "Working memory": self.footprint.working_bytes,
            "Other models": self.other_models_bytes,
            "Other apps": self.other_apps_bytes,
        }
        memory = join_with_dots(
            *(f"{name} {format_bytes(size)}" for name, size in parts.items() if size)
        )
        layers = ", ".join(held.label for held in self.held_layers) or "No layers"
        lines = (
            self.hardware,
            self.role,
            layers,
            memory,
            self.spare,
            self.limit,
            self.next_hop,
            self.fallback,
        )
        return "\n".join(filter(None, lines))


def summarise_mac(
    node: Node,
    status: Status,
    plan: Plan,
    footprint: Footprint,
    running: Deployment | None,
    pins: Pins,
) -> MacSummary:
    workers = running.workers if running else ()
    worker = next((worker for worker in workers if worker.node == node.name), None)
    hardware = node.hardware
    device = (worker and worker.device) or (hardware.device if hardware else None)
    known = node.online and node.usable_bytes is not None
    return MacSummary(
        name=node.name,
        online=node.online,
        this_mac=node.this_mac,
        hardware=join_with_dots(device_title(device), hardware.chip if hardware else None),
        role="Freed for its owner" if node.settings.paused else _ROLE_NOTES[node.role],
        is_freed=node.settings.paused,
        held_layers=tuple(
            _held_layers(index, stage, node.name, pins)
            for index, replica in enumerate(plan.replicas)
            for stage in replica.stages
            if node.name in stage.nodes
        ),
        footprint=footprint,
        available_bytes=node.free_bytes(running.id if running else None) if known else None,
        other_apps_bytes=node.other_apps_bytes if known else 0,
        other_models_bytes=sum(
            size
            for owner, size in node.reserved_bytes.items()
            if not running or owner != running.id
        ),
        limit=_limit(node),
        worker=worker if running and running.state != "failed" else None,
        fallback=(device.fallback if device else None) if node.online else node.offline_reason,
        next_hop=_next_hop(node.name, status, plan),
    )


def as_running(summary: MacSummary, spec: ModelSpec, stored: Footprint) -> MacSummary:
    """The summary with the worker's real memory use. `stored` is that in the model's own dtype."""
    worker = summary.worker
    if worker is None or worker.device is None:
        return summary
    summary = replace(summary, footprint=stored)
    if worker.device.dtype == "float32" and (wide := stored.widened(spec)) != stored:
        hardware = summary.hardware.replace("CPU", "CPU in float32", 1)
        summary = replace(summary, footprint=wide, hardware=hardware)
    weight_bytes = worker.weight_bytes or summary.footprint.weight_bytes
    return replace(summary, footprint=replace(summary.footprint, weight_bytes=weight_bytes))


def _limit(node: Node) -> str | None:
    hardware, usable = node.hardware, node.usable_bytes
    if hardware is None or usable is None or usable != hardware.gpu_ceiling_bytes:
        return None
    return f"GPU limit {format_bytes(usable)} of {format_bytes(hardware.memory_bytes)}"


def _held_layers(replica: int, stage: Stage, node: str, pins: Pins) -> HeldLayers:
    label = layers_title(stage.layers)
    if len(stage.members) > 1:
        share = stage.shares[stage.nodes.index(node)] / sum(stage.shares)
        label = f"{share:.0%} of {label.lower()}"
    return HeldLayers(
        replica,
        stage.layers,
        label,
        layer_span(stage.layers),
        any(layer in pins for layer in stage.layers),
    )


def _next_hop(node: str, status: Status, plan: Plan) -> str | None:
    rings = filter(None, map(Ring.of, plan.replicas))
    target = next(
        (target for ring in rings for source, target in ring.hops if source == node), None
    )
    if target is None:
        return None
    if link := status.link(node, target):
        return join_with_dots(
            f"To {target}", link_title(link), format_rate(link.capacity_bytes_per_s)
        )
    return join_with_dots(f"To {target}", "not measured yet")

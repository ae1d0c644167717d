"""The contents of one Mac's card on the placement board."""

from dataclasses import dataclass, replace

from thunderloom.domain.deployment import Deployment, Worker
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import LINK_TITLES, Node, Role
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.ring import Ring
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes, format_rate
from thunderloom.planner.memory import Footprint
from thunderloom_app.state.pins import Pins
from thunderloom_app.state.wording import device_title, dotted, layers_title, span

_ROLE_NOTES: dict[Role, str] = {
    "dedicated": "",
    "if-needed": "Used only if needed",
    "never": "Never used",
}


@dataclass(frozen=True)
class Holding:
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
    holdings: tuple[Holding, ...]
    need: Footprint
    room_bytes: int | None  # for this model, after other deployments' reservations
    other_apps_bytes: int  # already subtracted from `available_bytes`
    worker: Worker | None
    fallback: str | None
    onward: str | None  # describes the link to the next Mac in the ring

    @property
    def spare_bytes(self) -> int | None:
        return None if self.room_bytes is None else self.room_bytes - self.need.total_bytes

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
            "Weights": self.need.weight_bytes,
            "KV cache": self.need.kv_bytes,
            "Working memory": self.need.working_bytes,
            "Other apps": self.other_apps_bytes,
        }
        memory = dotted(*(f"{name} {format_bytes(size)}" for name, size in parts.items() if size))
        layers = ", ".join(held.label for held in self.holdings) or "No layers"
        lines = self.hardware, self.role, layers, memory, self.spare, self.onward, self.fallback
        return "\n".join(filter(None, lines))


def summarise(
    node: Node, status: Status, plan: Plan, need: Footprint, running: Deployment | None, pins: Pins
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
        hardware=dotted(device_title(device), hardware.chip if hardware else None),
        role="Freed for its owner" if node.settings.paused else _ROLE_NOTES[node.role],
        is_freed=node.settings.paused,
        holdings=tuple(
            _held_layers(index, stage, node.name, pins)
            for index, replica in enumerate(plan.replicas)
            for stage in replica.stages
            if node.name in stage.nodes
        ),
        need=need,
        room_bytes=node.free_bytes(running.id if running else None) if known else None,
        other_apps_bytes=node.crowded_bytes if known else 0,
        worker=worker if running and running.state != "failed" else None,
        fallback=(device.fallback if device else None) if node.online else node.offline_reason,
        onward=_next_hop(node.name, status, plan),
    )


def as_running(summary: MacSummary, spec: ModelSpec) -> MacSummary:
    """The summary with the worker's real memory use. A CPU with spare memory uses float32."""
    worker = summary.worker
    if worker is None or worker.device is None:
        return summary
    if worker.device.dtype == "float32" and (wide := summary.need.widened(spec)) != summary.need:
        hardware = summary.hardware.replace("CPU", "CPU in float32", 1)
        summary = replace(summary, need=wide, hardware=hardware)
    weight_bytes = worker.weight_bytes or summary.need.weight_bytes
    return replace(summary, need=replace(summary.need, weight_bytes=weight_bytes))


def _held_layers(replica: int, stage: Stage, node: str, pins: Pins) -> Holding:
    label = layers_title(stage.layers)
    if len(stage.members) > 1:
        share = stage.shares[stage.nodes.index(node)] / sum(stage.shares)
        label = f"{share:.0%} of {label.lower()}"
    return Holding(
        replica,
        stage.layers,
        label,
        span(stage.layers),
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
        return dotted(
            f"To {target}", LINK_TITLES[link.kind], format_rate(link.capacity_bytes_per_s)
        )
    return dotted(f"To {target}", "not measured yet")

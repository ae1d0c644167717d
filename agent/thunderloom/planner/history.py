"""Reads and makes the entries of the cluster's `History`. Pure."""

from collections.abc import Collection
from math import isclose

from thunderloom.domain.deployment import Deployment, DeployRequest
from thunderloom.domain.figures import decode_rate
from thunderloom.domain.history import Conditions, LinkSpeed, PlanMeasurement
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.node import Node
from thunderloom.domain.status import Status

_LINK_DRIFT = 3.0  # two measurements of one link differ by a smaller factor
_RTT_NOISE_MS = 2.0
_NOTABLE_CHANGE = 0.05


def remembered_request(status: Status, model: str) -> DeployRequest:
    """The request that deploys a model as it last ran, or with the defaults if it never has.

    `model` is a `ModelSource.ref`. The plan is left to the search if one of its Macs is unusable.
    """
    remembered = status.history.deployments.get(model)
    if remembered is None:
        return DeployRequest(model=model)
    request, usable = remembered.request, {node.name for node in _usable_nodes(status)}
    if request.plan and not usable.issuperset(request.plan.nodes):
        return request.model_copy(update={"plan": None})
    return request


def conditions_of(status: Status) -> Conditions:
    devices = {node.name: _device(node) for node in _usable_nodes(status)}
    real = (link for link in status.links if link.kind != "loopback")  # its rate is only the CPU's
    links = (link for link in real if {link.source, link.target} <= devices.keys())
    fields = LinkSpeed.model_fields
    speeds = (LinkSpeed(**{name: getattr(link, name) for name in fields}) for link in links)
    return Conditions(devices=devices, links=tuple(speeds))


def still_holds(measurement: PlanMeasurement, now: Conditions) -> bool:
    """Whether the plan's Macs and links are much as they were."""
    return _are_alike(measurement.conditions, now, measurement.plan.nodes)


def is_conclusive(measurement: PlanMeasurement, now: Conditions) -> bool:
    """Whether `tune` timed it, and no Mac or link has since appeared or changed."""
    return measurement.is_timed and _are_alike(measurement.conditions, now, now.devices)


def current_measurements(spec: ModelSpec, status: Status) -> list[PlanMeasurement]:
    """The model's measurements that still hold, oldest first."""
    own = status.history.of_model(spec.source.ref, spec.fingerprint)
    now = conditions_of(status) if own else Conditions()
    return [item for item in own if still_holds(item, now)]


def seen_in_use(deployment: Deployment, status: Status, now_s: float) -> PlanMeasurement | None:
    """The deployment's speeds, from its engines' statistics. None until one has decoded alone."""
    paces = tuple(stats.pace for stats in deployment.tallies if stats.pace)
    if deployment.state != "ready" or not paces:
        return None
    slowest = max(paces, key=lambda pace: pace.latency_ms)
    prefills = (stats.prefill for stats in deployment.tallies if stats.prefill)
    return PlanMeasurement(
        model=deployment.model,
        fingerprint=slowest.fingerprint,
        plan=deployment.plan,
        workload=deployment.workload,
        measured_s=now_s,
        conditions=conditions_of(status),
        decode_tokens_per_second=decode_rate([slowest.latency_ms]),
        context_tokens=slowest.context_tokens,
        paces=paces,
        prefill=max(prefills, key=lambda prefill: prefill.tokens, default=None),
    )


def adds_news(seen: PlanMeasurement, known: PlanMeasurement | None) -> bool:
    """Whether what was seen in use should replace the plan's entry. A timed one is better."""
    if known is None or not still_holds(known, seen.conditions):
        return True
    rates = seen.decode_tokens_per_second, known.decode_tokens_per_second
    has_changed = not isclose(*rates, rel_tol=_NOTABLE_CHANGE) or seen.prefill != known.prefill
    return not known.is_timed and (has_changed or seen.workload != known.workload)


def _usable_nodes(status: Status) -> list[Node]:
    return [node for node in status.nodes if node.online and node.role != "never"]


def _device(node: Node) -> str:
    hardware, settings = node.hardware, node.settings
    found = hardware.device.device if hardware and hardware.device else None
    device = found if settings.device == "auto" else settings.device
    return " ".join(
        filter(None, [hardware.chip if hardware else None, device, "fast" * settings.fast_sync])
    )


def _are_alike(then: Conditions, now: Conditions, nodes: Collection[str]) -> bool:
    if any(then.devices.get(node) != now.devices.get(node) for node in nodes):
        return False
    earlier = {(link.source, link.target): link for link in then.links}
    return all(
        _is_alike(earlier[link.source, link.target], link)
        for link in now.links
        if link.source in nodes and link.target in nodes and (link.source, link.target) in earlier
    )


def _is_alike(then: LinkSpeed, now: LinkSpeed) -> bool:
    slow, fast = sorted((then.capacity_bytes_per_s, now.capacity_bytes_per_s))
    near_ms, far_ms = sorted((then.rtt_ms, now.rtt_ms))
    is_as_near = far_ms <= _LINK_DRIFT * near_ms + _RTT_NOISE_MS
    is_same_transport = (then.rdma, then.encrypted) == (now.rdma, now.encrypted)
    return is_same_transport and fast <= _LINK_DRIFT * slow and is_as_near

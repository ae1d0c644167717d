"""The text of the Cluster screen: the rows of its tables, and a Mac's details."""

from thunderloom.domain.figures import pair_of
from thunderloom.domain.node import Link, Node, Role
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes, format_rate
from thunderloom.models.catalogue import model_title
from thunderloom_app.state.formatting import (
    UNKNOWN,
    counted,
    device_title,
    duration,
    join_with_dots,
    layer_span,
    link_title,
)

NODE_HEADINGS = ("Mac", "Chip", "Device", "Usable", "Pressure", "GPU", "Disk free", "Layers")
LINK_HEADINGS = ("Path", "Kind", "Interface", "Rate", "Round trip", "All-reduce", "Tensors")
ROLE_TITLES: dict[Role, str] = {
    "dedicated": "Dedicated",
    "if-needed": "Only if needed",
    "never": "Never",
}


def node_condition(node: Node) -> str:
    """Either "offline" or "freed", or empty for a Mac in its normal state."""
    if not node.online:
        return "offline"
    return "freed" if node.settings.paused else ""


def node_cells(node: Node, status: Status) -> tuple[str, ...]:
    if not node.online:
        return node.name, "Offline", *[UNKNOWN] * (len(NODE_HEADINGS) - 2)
    hardware, load = node.hardware, node.load
    return (
        join_with_dots(node.name, node_condition(node)),
        (hardware.chip if hardware else None) or UNKNOWN,
        device_title(hardware.device if hardware else None) or UNKNOWN,
        _size(node.usable_bytes),
        (load.pressure or UNKNOWN).capitalize(),
        UNKNOWN if load.gpu_percent is None else f"{load.gpu_percent}%",
        _size(load.disk_free_bytes),
        "; ".join(layers for _, layers in _layers_by_model(node, status)) or "None",
    )


def link_cells(link: Link, status: Status) -> tuple[str, ...]:
    return (
        f"{link.source} → {link.target}",
        link_title(link),
        link.interface or UNKNOWN,
        format_rate(link.capacity_bytes_per_s),
        duration(link.rtt_ms),
        UNKNOWN if link.all_reduce_ms is None else duration(link.all_reduce_ms),
        _link_use(link, status),
    )


def node_details(node: Node, status: Status) -> dict[str, str]:
    """Detail texts by title. Unknown details are left out."""
    details = {"Offline": None if node.online else node.offline_reason or "It does not answer."}
    details["Freed"] = "No model uses it until it is shared again." * node.settings.paused
    if hardware := node.hardware:
        cores = counted(hardware.cores, "core") if hardware.cores else None
        memory = f"{format_bytes(hardware.memory_bytes)} of memory"
        details["Hardware"] = join_with_dots(hardware.chip, cores, memory)
        if choice := hardware.device:
            details["Device"] = ". ".join(filter(None, [device_title(choice), choice.fallback]))
    if versions := node.versions:
        named = {
            "Thunderloom": versions.thunderloom,
            "MLX": versions.mlx,
            "mlx-lm": versions.mlx_lm,
        }
        parts = (f"{name} {version}" for name, version in named.items() if version)
        details["Versions"] = join_with_dots(hardware.os if hardware else None, *parts)
    details["Address"] = node.address
    details["Holds"] = "\n".join(
        f"Layers {layers} of {model}" for model, layers in _layers_by_model(node, status)
    )
    details["Transport"] = "\n".join(dict.fromkeys(_transports(node, status)))
    return {title: text for title, text in details.items() if text}


def _link_use(link: Link, status: Status) -> str:
    """Best: the path that tensors would take, if a plan used both Macs."""
    if not status.uses(link):
        return "Spare"
    if link.via or link.rdma:
        return f"Via {', '.join(link.via)}" if link.via else "RDMA"
    return "In use" if pair_of(link.source, link.target) in status.pairs_in_use else "Best"


def _transports(node: Node, status: Status) -> list[str]:
    return [
        str(transport)
        for deployment in status.deployments
        for replica in deployment.plan.replicas
        for transport in deployment.transports
        if deployment.state != "failed" and {node.name, transport.leader} <= set(replica.nodes)
    ]


def _layers_by_model(node: Node, status: Status) -> list[tuple[str, str]]:
    return [
        (
            model_title(deployment.model),
            ", ".join(layer_span(s.layers) for s in deployment.plan.stages if node.name in s.nodes),
        )
        for deployment in status.deployments
        if deployment.workers and node.name in deployment.plan.nodes
    ]


def _size(size: int | None) -> str:
    return UNKNOWN if size is None else format_bytes(size)

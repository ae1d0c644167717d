"""`thunderloom status`."""

from collections.abc import Sequence
from shlex import quote

from thunderloom.cli.output import note, out, printable, show_table
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.engine_summary import describe_engine_stats, describe_tuning
from thunderloom.domain.figures import bottleneck, describe_token_time, time_elsewhere
from thunderloom.domain.node import DEVICE_TITLES, REASONS_TO_FREE, DeviceChoice, Link, Node
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_bytes, format_rate
from thunderloom.planner.network.cabling import recommend_cabling
from thunderloom.planner.network.paths import ordered_paths
from thunderloom.planner.network.topology import recognise_topology
from thunderloom.protocol.client import Client

_UNKNOWN = "?"


async def show_status(as_json: bool, measure: bool) -> None:
    async with Client() as client:
        if measure:
            await client.measure_links()
        status = await client.status() if await client.is_running() else Status()
    if not status.nodes:
        note("No agent is running on this Mac. Open the app, or run `thunderloom agent`.")
    if as_json:
        print(status.model_dump_json(indent=2))
        return
    show_table(("Node", "State", "Chip", "Device", "Free", "Address"), map(_node_row, status.nodes))
    _show_links(status)
    show_table(("Not paired", "Address"), ((n.name, ", ".join(n.addresses)) for n in status.nearby))
    for deployment in status.deployments:
        _show_deployment(deployment)
    for node in status.nodes:
        for worker in node.embedding_workers:
            state = "ready" if worker.is_ready else "loading"
            out.print(printable(f"{worker.model}: {state}, for embeddings on {node.name}"))
        if node.api:
            out.print(printable(f"API on {node.name}: {node.api}."))
        if node.reason_to_free:
            reason = REASONS_TO_FREE[node.reason_to_free].format(node.name)
            out.print(f"Offer: {reason} `thunderloom free {quote(node.name)}` moves them off it.")
    if status.pairing_code:
        out.print(f"Pairing code: {status.pairing_code}")
    for warning in status.warnings:
        note(f"Warning: {warning}", style="yellow")


def describe_device(choice: DeviceChoice | None) -> str:
    if choice is None:
        return _UNKNOWN
    details = [DEVICE_TITLES[choice.device], choice.dtype, "OpenBLAS" if choice.openblas else None]
    return ", ".join(filter(None, details))


def _node_row(node: Node) -> Sequence[str]:
    hardware = node.hardware
    usable = node.usable_bytes
    presence = "this Mac" if node.this_mac else "online" if node.online else "offline"
    return (
        node.name,
        presence + ", freed" * node.settings.paused,
        (hardware and hardware.chip) or _UNKNOWN,
        describe_device(hardware.device if hardware else None),
        f"{format_bytes(node.free_bytes())} of {format_bytes(usable)}" if usable else _UNKNOWN,
        node.address or "",
    )


def _show_links(status: Status) -> None:
    titles = ("Path", "Kind", "Capacity", "Round trip", "All-reduce", "Tensors", "Encrypted")
    show_table(titles, (_path_row(path, status) for path in ordered_paths(status)))
    if cabling := recommend_cabling(status):
        topology = recognise_topology(status)
        out.print(printable(f"Topology: {topology}."))
        if cabling.shape and topology.shared != "loopback":
            out.print(printable(f"Cabling: {cabling.verdict}. {' '.join(cabling.notes)}"))
        out.print()


def _path_row(path: Link, status: Status) -> Sequence[str]:
    return (
        " → ".join((path.source, *path.via, path.target)),
        f"{path.kind} ({path.interface})" if path.interface else path.kind,
        format_rate(path.capacity_bytes_per_s),
        f"{path.rtt_ms:.2f} ms",
        _UNKNOWN if path.all_reduce_ms is None else f"{path.all_reduce_ms:.2f} ms",
        ("relayed" if path.via else "yes") if status.uses(path) else "no",
        "yes" if path.encrypted else "no, private",
    )


def _show_deployment(deployment: Deployment) -> None:
    out.print(printable(f"{deployment.model}: {deployment.state}, as {deployment.plan}"))
    if deployment.on_demand:
        out.print("It was loaded on demand, and may be unloaded when it is idle.")
    if tuned := describe_tuning(deployment.workload.tuning):
        out.print(printable(f"Tuning: {', '.join(tuned)}"))
    for transport in deployment.transports:
        whose = f" of {transport.leader}'s replica" if len(deployment.plan.replicas) > 1 else ""
        out.print(printable(f"Transport{whose}: {transport}"))
    replicas = {replica.leader: replica for replica in deployment.plan.replicas}
    for stats in deployment.tallies:
        whose = f" on {stats.leader}'s replica" if len(deployment.plan.replicas) > 1 else ""
        out.print(printable(f"Load{whose}: {'; '.join(describe_engine_stats([stats]))}"))
        if (time := stats.token_time) and (replica := replicas.get(stats.leader)):
            out.print(printable(f"Each token{whose}: {'; '.join(describe_token_time(time))}"))
            if len(replica.nodes) > 1:
                rest = time_elsewhere(stats.running, bool(deployment.workload.tuning.draft_model))
                out.print(printable(bottleneck(time, replica, rest)))
    undone = "The last change was undone: " * (deployment.state == "ready")
    for problem in deployment.problems:
        out.print(printable(f"{undone}{problem}"))
    if offer := deployment.offer:
        command = f"thunderloom apply {quote(deployment.name)}"
        effect = "downloads it, and runs as" if deployment.state == "waiting" else "switches to"
        out.print(printable(f"Offer: {offer.reason} `{command}` {effect} {offer.plan}"))
    rows = (
        (
            worker.node,
            worker.phase,
            _UNKNOWN if worker.weight_bytes is None else format_bytes(worker.weight_bytes),
            describe_device(worker.device),
            (worker.device and worker.device.fallback) or "",
        )
        for worker in deployment.workers
    )
    show_table(("Worker", "State", "Weights", "Device", "Fallback"), rows)

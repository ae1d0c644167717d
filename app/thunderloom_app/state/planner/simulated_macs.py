"""The Planner's simulated cluster: the Macs of a cluster file, or the real Macs as if idle."""

from collections.abc import Callable
from itertools import count

from thunderloom.domain.chips import Chip, find_chip
from thunderloom.domain.cluster_file import ClusterFile, SimulatedNode, TopologyKind
from thunderloom.domain.node import Load, Node
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB
from thunderloom.models.planner_inputs.presets import link_presets
from thunderloom.models.planner_inputs.simulated_cluster import default_ceiling_gb, simulate_cluster
from thunderloom.planner.setup.findings import raised_ceiling_bytes
from thunderloom_app.state.background import Problems
from thunderloom_app.state.mac_source import MacSource


class SimulatedMacs(MacSource):
    def __init__(self, real: MacSource, cluster: ClusterFile | None) -> None:
        super().__init__()
        self.cluster: ClusterFile | None = None  # None mirrors the real Macs
        self.problems: Problems = ()  # why the last change was rejected
        self._real = real
        real.changed.connect(self._mirror_real_macs)
        self.use(cluster)

    def use(self, cluster: ClusterFile | None) -> None:
        self._attempt(lambda: cluster)

    def add(self, chip: Chip, memory_gb: int) -> None:
        taken = {node.name for node in self.status.nodes}
        name = next(name for number in count(1) if (name := f"mac{number}") not in taken)
        node = SimulatedNode(name=name, chip=chip.name, memory_gb=memory_gb)
        if self.status.nodes:
            self._change(lambda cluster: {"nodes": (*cluster.nodes, node)})
        else:
            self.use(ClusterFile(nodes=(node,)))

    def remove(self, name: str) -> None:
        self._change(lambda cluster: {"nodes": tuple(n for n in cluster.nodes if n.name != name)})

    def set_link(self, link: str) -> None:
        self._change(lambda _: {"link": link})

    def set_topology(self, topology: TopologyKind) -> None:
        self._change(lambda _: {"topology": topology})

    @property
    def has_raised_limits(self) -> bool:
        nodes = self.cluster.nodes if self.cluster else ()
        return any(node.usable_gb for node in nodes) and all(
            node.usable_gb == _raised_gb(node) for node in nodes
        )

    def raise_limits(self, raised: bool) -> None:
        """Let each GPU use as much as the set-up assistant offers, or else macOS's default."""

        def changed(node: SimulatedNode) -> SimulatedNode:
            return node.model_copy(update={"usable_gb": _raised_gb(node) if raised else None})

        self._change(lambda cluster: {"nodes": tuple(map(changed, cluster.nodes))})

    def as_file(self) -> ClusterFile:
        """The cluster as a file. Raises if it mirrors a real Mac whose chip has no preset."""
        return self.cluster or _to_cluster_file(self.status)

    def report(self, problems: Problems) -> None:
        self.problems = problems
        self.changed.emit()

    def _change(self, fields: Callable[[ClusterFile], dict[str, object]]) -> None:
        self._attempt(lambda: self.as_file().model_copy(update=fields(self.as_file())))

    def _attempt(self, make: Callable[[], ClusterFile | None]) -> None:
        try:
            cluster = make()
            self.status = (
                _without_this_mac(simulate_cluster(cluster))
                if cluster
                else _idle(self._real.status)
            )
        except ThunderloomError as error:
            self.report(error.problems)
        else:
            self.cluster = cluster
            self.report(())

    def _mirror_real_macs(self) -> None:
        if self.cluster is None and (status := _idle(self._real.status)) != self.status:
            self.status = status
            self.changed.emit()


def _raised_gb(node: SimulatedNode) -> float | None:
    """None for a small Mac, whose default limit is already higher."""
    raised_gb = raised_ceiling_bytes(round(node.memory_gb * GB)) / GB
    return raised_gb if raised_gb > default_ceiling_gb(node.memory_gb) else None


def _without_this_mac(status: Status) -> Status:
    nodes = tuple(node.model_copy(update={"this_mac": False}) for node in status.nodes)
    return status.model_copy(update={"nodes": nodes})


def _idle(status: Status) -> Status:
    unloaded = {"load": Load(), "reserved_bytes": {}}
    nodes = tuple(node.model_copy(update=unloaded) for node in status.nodes if node.online)
    return Status(nodes=nodes, links=status.links, history=status.history)


def _to_cluster_file(status: Status) -> ClusterFile:
    """A cluster file has one kind of link, so use the preset nearest to the slowest real link."""
    cluster = ClusterFile(nodes=tuple(map(_to_simulated_node, status.nodes)))
    slowest = min(status.links, key=lambda link: link.capacity_bytes_per_s, default=None)
    if slowest is None:
        return cluster
    nearest = min(
        link_presets(),
        key=lambda preset: (
            (preset.kind, preset.rdma) != (slowest.kind, slowest.rdma),
            abs(preset.gigabits_per_s * 1e9 / 8 - slowest.capacity_bytes_per_s),
        ),
    )
    return cluster.model_copy(update={"link": nearest.name})


def _to_simulated_node(node: Node) -> SimulatedNode:
    hardware = node.hardware
    memory_gb = hardware.memory_bytes / GB if hardware else 0
    chip = find_chip(hardware.chip or "", hardware.cores, memory_gb) if hardware else None
    if chip is None:
        cause = f"{node.name}'s chip has no preset, so these Macs cannot be changed or saved here."
        raise ThunderloomError.of("input", cause, "Start from a ready-made cluster instead.")
    usable_gb = min(memory_gb, max(1, (node.usable_bytes or 0) / GB))
    return SimulatedNode(name=node.name, chip=chip.name, memory_gb=memory_gb, usable_gb=usable_gb)

"""Builds the `Status` of a simulated cluster, so that the planner can treat it as a real one."""

from collections.abc import Sequence
from itertools import permutations

from thunderloom.domain.chips import CHIPS, Chip, find_chip
from thunderloom.domain.cluster_file import ClusterFile, LinkPreset, SimulatedNode, TopologyKind
from thunderloom.domain.node import DeviceChoice, Hardware, Link, Node, clean_name
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.units import GB
from thunderloom.models.planner_inputs.presets import find_link_preset, link_presets

_SMALL_MAC_GB = 32  # the GPU may use two thirds of memory up to this size, and then 3/4


def simulate_cluster(cluster: ClusterFile) -> Status:
    """Raises if the cluster names a chip or a link that has no preset."""
    preset, names = _link_preset(cluster.link), [node.name for node in cluster.nodes]
    _check_names(names)
    chips = {node.name: _chip(node) for node in cluster.nodes}
    older = [name for name in names if chips[name].thunderbolt < 5]
    if not preset.name.startswith("thunderbolt5") or len(names) == 1:
        older = []
    is_shared = preset.kind == "wifi" or (
        cluster.topology == "star" and preset.kind != "thunderbolt"  # around a switch
    )
    links = []
    for source, target in permutations(range(len(names)), 2):
        relays = _relays("mesh" if is_shared else cluster.topology, len(names), source, target)
        path = [names[index] for index in (source, *relays, target)]
        links.append(_link(path, _link_preset("thunderbolt4") if set(path) & {*older} else preset))
    nodes = (_node(node, chips[node.name], node.name == names[0]) for node in cluster.nodes)
    warnings = (_lacks_thunderbolt5(name, chips[name]) for name in older)
    return Status(nodes=tuple(nodes), links=tuple(links), warnings=tuple(warnings))


def default_ceiling_gb(memory_gb: float) -> float:
    return memory_gb * (2 / 3 if memory_gb <= _SMALL_MAC_GB else 3 / 4)


def _node(node: SimulatedNode, chip: Chip, is_first: bool) -> Node:
    if node.usable_gb and node.usable_gb > node.memory_gb:
        cause = f"{node.name} has {node.memory_gb:g} GB, so {node.usable_gb:g} cannot be usable."
        raise ThunderloomError.of("input", cause, "Lower its usable_gb, or leave that out.")
    ceiling = int((node.usable_gb or default_ceiling_gb(node.memory_gb)) * GB)
    hardware = Hardware(
        chip=f"Apple {chip.name}",
        memory_bytes=int(node.memory_gb * GB),
        gpu_ceiling_bytes=ceiling,
        cores=chip.cpu_cores,
        os="macOS",
        device=DeviceChoice(device="metal"),
    )
    return Node(
        id=f"imagined-{node.name}",
        name=node.name,
        online=True,
        this_mac=is_first,
        hardware=hardware,
        usable_bytes=ceiling,
    )


def _relays(topology: TopologyKind, count: int, source: int, target: int) -> list[int]:
    """The Macs that relay between two with no direct cable. A star's hub is the first Mac."""
    if topology == "mesh":
        return []
    if topology == "star":
        return [0] if source and target else []
    distance = target - source
    if topology == "ring" and 2 * abs(distance) > count:
        distance -= count if distance > 0 else -count
    direction = 1 if distance > 0 else -1
    return [(source + offset) % count for offset in range(direction, distance, direction)]


def _link(path: Sequence[str], preset: LinkPreset) -> Link:
    source, *via, target = path
    return Link(
        source=source,
        target=target,
        kind=preset.kind,
        interface=None,
        address="",
        rtt_ms=preset.rtt_ms * (len(via) + 1),
        capacity_bytes_per_s=preset.gigabits_per_s * 1e9 / 8,
        rdma=preset.rdma and not via,
        encrypted=bool(via) or preset.kind in ("ethernet", "wifi"),
        via=tuple(via),
    )


def _check_names(names: Sequence[str]) -> None:
    for name in names:
        if name != clean_name(name):
            cause = f"{name[:60]!r} cannot name a Mac in a plan."
            raise ThunderloomError.of("input", cause, f"Call it {clean_name(name)!r}.")
        if names.count(name) > 1:
            cause = f"More than one Mac is called {name}."
            raise ThunderloomError.of("input", cause, "Give each its own name.")


def _chip(node: SimulatedNode) -> Chip:
    if chip := find_chip(node.chip, memory_gb=node.memory_gb):
        return chip
    known = ", ".join(dict.fromkeys(chip.family for chip in CHIPS))
    cause = f"{node.name}'s chip, {node.chip[:60]!r}, has no preset."
    fix = f"Use one of {known}. Add the GPU's cores for a smaller one, as in M3 Ultra 60-core."
    raise ThunderloomError.of("input", cause, fix)


def _link_preset(name: str) -> LinkPreset:
    if preset := find_link_preset(name):
        return preset
    fix = f"Use one of {', '.join(preset.name for preset in link_presets())}."
    raise ThunderloomError.of("input", f"The link {name[:60]!r} has no preset.", fix)


def _lacks_thunderbolt5(name: str, chip: Chip) -> Problem:
    cause = f"{name}'s {chip.family} has Thunderbolt 4, so its links are slower and have no RDMA."
    return Problem(code="input", cause=cause, fix="Choose a chip with Thunderbolt 5.", node=name)

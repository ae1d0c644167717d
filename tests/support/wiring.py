"""Builds the status of simulated Macs and the network paths between them."""

from thunderloom.domain.node import Link, Node
from thunderloom.domain.status import Status
from thunderloom.domain.thunderbolt import Port, Thunderbolt
from thunderloom.planner.network.paths import choose_links, distinct_paths


def path(source, target, kind="thunderbolt", gigabits=20, rtt_ms=0.5, shared=False, **more):
    """A measured path, with its own port at each end unless the network is shared."""
    near, far = (kind if shared or kind == "wifi" else f"{kind}-{end}" for end in (target, source))
    fields = {"interface": near, "target_interface": far, "address": f"{target}.{far}"} | more
    rate = gigabits * 1e9 / 8
    return Link(
        source=source, target=target, kind=kind, rtt_ms=rtt_ms, capacity_bytes_per_s=rate, **fields
    )


def both_ways(pairs, *arguments, **options):
    """Paths in both directions for `pairs`, such as "ab bc"."""
    ends = [ends for pair in pairs.split() for ends in (pair, pair[::-1])]
    return [path(*each, *arguments, **options) for each in ends]


def mac(name, cables="", ports=6, drives=0, generation=5, bridge_on=True, **more):
    """A node with a port for each Thunderbolt cable in `cables`, such as "ab bc", that it has."""
    far = [pair.replace(name, "") for pair in cables.split() if name in pair]
    plugged = [{"bus": name + end, "far_bus": end + name, "gigabits_per_s": 40} for end in far]
    plugged += [{"gigabits_per_s": 40}] * drives
    fields = plugged + [{}] * (ports - len(plugged))
    thunderbolt = Thunderbolt(
        generation=generation,
        bridge_on=bridge_on,
        ports=[Port(receptacle=number, **each) for number, each in enumerate(fields, 1)],
    )
    return Node(id=name, name=name, online=True, thunderbolt=thunderbolt, **more)


def status_of(nodes, paths=()):
    """Each node may be given as just a name."""
    nodes = [Node(id=n, name=n, online=True) if isinstance(n, str) else n for n in nodes]
    return Status(nodes=nodes, paths=distinct_paths(paths), links=choose_links(paths))

"""Chooses which network path carries tensors between two Macs. Every agent gets the same result."""

from collections import defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Mapping

from thunderloom.domain.node import Link, Node
from thunderloom.domain.privacy import needs_encryption
from thunderloom.domain.rdma import carries_rdma
from thunderloom.domain.status import Status

HIDDEN_STATE_BYTES = 16 << 10  # of one token, in a large model

# A compromise between decode, which pays the latency for every token, and batched prefill.
_TOKENS_PER_MESSAGE = 16

# What a tunnel adds to each crossing, and the most that it carries. `make links` measures both.
TUNNEL_MS = 0.09
TUNNEL_BYTES_PER_S = 700e6


def classified(path: Link, source: Node | None, target: Node | None) -> Link:
    """The path with the properties that depend on the Macs at both ends."""
    rdma = bool(source and target and carries_rdma(path, source, target))
    encrypted = needs_encryption(path, source, target)
    all_reduce_ms = path.all_reduce_ms if encrypted == path.encrypted else None  # as it was timed
    return path.model_copy(
        update={"rdma": rdma, "encrypted": encrypted, "all_reduce_ms": all_reduce_ms}
    )


def as_workers_see_it(path: Link) -> Link:
    """A path's round trip and rate are measured without its tunnel."""
    if not path.encrypted:
        return path
    capacity = min(path.capacity_bytes_per_s, TUNNEL_BYTES_PER_S)
    return path.model_copy(
        update={"rtt_ms": path.rtt_ms + 2 * TUNNEL_MS, "capacity_bytes_per_s": capacity}
    )


def cost_ms(path: Link) -> float:
    path = as_workers_see_it(path)
    carried_bytes = _TOKENS_PER_MESSAGE * HIDDEN_STATE_BYTES
    return path.rtt_ms / 2 + 1000 * carried_bytes / path.capacity_bytes_per_s


def distinct_paths(paths: Iterable[Link]) -> tuple[Link, ...]:
    """Keep one path for each direction of each `Link.path_key`, however many addresses use it."""
    kept: dict[Hashable, Link] = {}
    for path in sorted(paths, key=lambda path: (path.misrouted, cost_ms(path), path.address)):
        kept.setdefault((path.source, path.path_key), path)
    return tuple(kept.values())


def choose_links(paths: Iterable[Link]) -> tuple[Link, ...]:
    """For each pair of Macs, both directions of the `Link.path_key` whose worse direction is best.

    Where no way was measured in both directions, each direction takes its own best.
    """
    pairs: dict[frozenset[str], dict[Hashable, list[Link]]] = defaultdict(lambda: defaultdict(list))
    for path in distinct_paths(paths):
        pairs[frozenset((path.source, path.target))][path.path_key].append(path)
    return tuple(link for ways in pairs.values() for link in _best(ways.values()))


def ordered_paths(status: Status) -> list[Link]:
    """Every path in display order: pair by pair, with the one in use first."""
    places = {node.name: place for place, node in enumerate(status.nodes)}
    chosen = {(link.source, link.path_key): link for link in status.links}

    def order(path: Link) -> tuple[list[int], bool, str, int]:
        ends = sorted([(path.source, path.interface), (path.target, path.target_interface)])
        pair = sorted((places[path.source], places[path.target]))
        return pair, (path.source, path.path_key) not in chosen, str(ends), places[path.source]

    return sorted(
        (chosen.get((path.source, path.path_key), path) for path in status.paths), key=order
    )


def shortest_route(
    neighbours: Mapping[str, Collection[str]], source: str, target: str
) -> tuple[str, ...] | None:
    """The fewest Macs that can relay between the two, in order."""
    routes: dict[str, tuple[str, ...]] = {source: ()}
    waiting = deque([source])
    while waiting:
        here = waiting.popleft()
        for there in sorted(set(neighbours.get(here, ())) - routes.keys()):
            if there == target:
                return routes[here]
            routes[there] = (*routes[here], there)
            waiting.append(there)
    return None


def _best(ways: Collection[list[Link]]) -> list[Link]:
    if both_ways := [way for way in ways if len(way) == 2]:
        best = min(both_ways, key=_rank)
        # Only one end times the all-reduce, but it covers both directions.
        sum_ms = next((path.all_reduce_ms for path in best if path.all_reduce_ms), None)
        return [path.model_copy(update={"all_reduce_ms": sum_ms}) for path in best]
    by_source: dict[str, Link] = {}
    for (path,) in sorted(ways, key=_rank):
        by_source.setdefault(path.source, path)
    return list(by_source.values())


def _rank(way: list[Link]) -> tuple[bool, float, list[str]]:
    """A sort key. Addresses break ties, since they are the same on every Mac."""
    is_rdma = all(path.rdma for path in way)
    return not is_rdma, max(map(cost_ms, way)), sorted(path.address for path in way)

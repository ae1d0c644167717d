"""Decides whether a link that carries a model's tensors has collapsed."""

from collections.abc import Iterator

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.node import LINK_TITLES, Link
from thunderloom.domain.status import Status
from thunderloom.domain.units import format_rate

# A probe of a link in use gets about half of it, and less if the Macs' CPUs are busy.
_COLLAPSED = 1 / 5
_LEAST_MS = 100.0  # of one report's time on a link; less than this is noise


def has_collapsed(path: Link, earlier_bytes_per_s: float | None) -> bool:
    return path.capacity_bytes_per_s < _COLLAPSED * (earlier_bytes_per_s or 0)


def paths_in_use(deployment: Deployment, status: Status) -> list[Link]:
    """The latest measurement of each path that its workers are connected by."""
    used = (link for transport in deployment.transports for link in transport.links)
    return [path for path in map(status.latest, used) if path]


def slowdowns(deployment: Deployment, status: Status) -> Iterator[tuple[Link, float]]:
    """How many times as long each link's latest traffic took as its measurement predicts."""
    paths = {(path.source, path.target): path for path in paths_in_use(deployment, status)}
    for load in (load for tally in deployment.tallies for load in tally.links):
        if (path := paths.get((load.source, load.target))) and load.ms >= _LEAST_MS:
            sending_ms = 1000 * load.bytes / path.capacity_bytes_per_s
            yield path, load.ms / max(0.001, load.trips * path.rtt_ms / 2 + sending_ms)


def describe_fall(path: Link, earlier_bytes_per_s: float) -> str:
    before, now = map(format_rate, (earlier_bytes_per_s, path.capacity_bytes_per_s))
    return f"{link_title(path)} has fallen from {before} to {now}."


def link_title(link: Link) -> str:
    kind = "" if link.kind == "other" else f"{LINK_TITLES[link.kind]} "
    return f"The {kind}link from {link.source} to {link.target}"

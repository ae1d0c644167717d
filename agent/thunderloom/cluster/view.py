"""The cluster's status, put together from every agent's own report. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.node import Link, Nearby, Node
from thunderloom.domain.problem import Problem
from thunderloom.domain.rdma import carries_rdma
from thunderloom.domain.status import Status
from thunderloom.planner.link_health import link_warnings
from thunderloom.planner.paths import choose, distinct
from thunderloom.planner.setup.findings import examine
from thunderloom.protocol.peer import Report


@dataclass(frozen=True)
class Sighting:
    """A paired Mac's latest report, if it ever sent one, and why it is offline, if it is."""

    report: Report | None
    address: str | None
    offline_reason: str | None


def build_status(
    own_id: str,
    names: Mapping[str, str],
    sightings: Mapping[str, Sighting],
    found: Mapping[str, Nearby],
    pairing_code: str | None,
    own_problems: Iterable[Problem | None],
) -> Status:
    seen = {key: sightings.get(key, Sighting(None, None, "Connecting…")) for key in names}
    nodes = tuple(_node(key, names[key], item, key == own_id) for key, item in seen.items())
    online = {node.id: node for node in nodes if node.online}
    paths = distinct(
        _named(link, key, online)
        for key, item in seen.items()
        if item.report and key in online
        for link in item.report.links
        if online.keys() >= {link.target, *link.via}
    )
    deployments: dict[str, Deployment] = {}
    for key, item in seen.items():
        for deployment in item.report.deployments if item.report else ():
            if deployment.epoch > getattr(deployments.get(deployment.id), "epoch", -1):
                deployments[deployment.id] = deployment if key in online else _orphaned(deployment)
    warnings = [*filter(None, own_problems), *_warnings(nodes)]
    status = Status(
        nodes=nodes,
        nearby=tuple(found[key] for key in sorted(found) if key not in names),
        links=choose(paths),
        paths=paths,
        deployments=tuple(deployments.values()),
        pairing_code=pairing_code,
    )
    return status.model_copy(update={"warnings": (*warnings, *link_warnings(status))})


def _named(link: Link, source_id: str, nodes: Mapping[str, Node]) -> Link:
    """A Mac reports its links by id, and cannot know alone whether one is ready for RDMA."""
    source, target = nodes[source_id], nodes[link.target]
    via = tuple(nodes[key].name for key in link.via)
    names = {"source": source.name, "target": target.name, "via": via}
    return link.model_copy(update={**names, "rdma": carries_rdma(link, source, target)})


def _node(key: str, name: str, seen: Sighting, this_mac: bool) -> Node:
    view = {"id": key, "name": name, "this_mac": this_mac, "address": seen.address}
    if seen.report and seen.offline_reason is None:
        return seen.report.node.model_copy(update=view)
    hardware = seen.report.node.hardware if seen.report else None
    return Node(
        id=key, name=name, online=False, offline_reason=seen.offline_reason, hardware=hardware
    )


def _orphaned(deployment: Deployment) -> Deployment:
    problem = Problem(
        code="unreachable",
        node=deployment.coordinator,
        cause=f"{deployment.coordinator}, which coordinated this deployment, went offline.",
        fix="Deploy again once it is back, or without it.",
    )
    return deployment.failed(problem)


def _warnings(nodes: tuple[Node, ...]) -> Iterator[Problem]:
    yield from (finding.as_warning() for finding in examine(nodes) if finding.is_urgent)
    for node in (node for node in nodes if node.online):
        name, device = node.name, node.hardware.device if node.hardware else None
        if device is None:
            cause, fix = f"MLX does not run on {name}.", "Run `thunderloom doctor` on it."
            yield Problem(code="worker", node=name, cause=cause, fix=fix)
        if node.load.pressure in ("warning", "critical"):
            cause, fix = f"{name} is short of memory.", "Close other apps, or move layers off it."
            yield Problem(code="memory", node=name, cause=cause, fix=fix)

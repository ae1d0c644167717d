"""Builds the cluster's status from every agent's report."""

from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.history import History
from thunderloom.domain.node import Link, NearbyNode, Node
from thunderloom.domain.problem import Problem
from thunderloom.domain.status import Status
from thunderloom.planner.network.link_health import link_warnings
from thunderloom.planner.network.paths import choose_links, classified, distinct_paths
from thunderloom.planner.recovery import coordinator_lost, waiting_for_nodes
from thunderloom.planner.setup.findings import setup_findings
from thunderloom.protocol.peer import PeerReport


@dataclass(frozen=True)
class PeerState:
    """A paired Mac's latest report, if it ever sent one, and why it is offline, if it is."""

    report: PeerReport | None
    address: str | None
    offline_reason: str | None


@dataclass(frozen=True)
class StatusInputs:
    own_id: str
    names: Mapping[str, str]
    peer_states: Mapping[str, PeerState]
    discovered: Mapping[str, NearbyNode]
    pairing_code: str | None
    own_problems: tuple[Problem | None, ...]
    witnessed: frozenset[str]  # the models that this Mac would take over from a lost coordinator
    history: History


class StatusCache:
    """Every watcher asks after every change, and most changes leave the inputs as they were."""

    def __init__(self) -> None:
        self._last: tuple[StatusInputs, Status] | None = None

    def get(self, inputs: StatusInputs) -> Status:
        if self._last is None or self._last[0] != inputs:
            self._last = inputs, _build_status(inputs)
        return self._last[1]


def _build_status(inputs: StatusInputs) -> Status:
    own_id, names, discovered = inputs.own_id, inputs.names, inputs.discovered
    connecting = PeerState(None, None, "Connecting…")
    states = {key: inputs.peer_states.get(key, connecting) for key in names}
    nodes = tuple(_node(key, names[key], item, key == own_id) for key, item in states.items())
    online = {node.id: node for node in nodes if node.online}
    deployments = tuple(_deployments(states, own_id, names, inputs.witnessed))
    paths = distinct_paths(
        _as_used(_resolve_link(link, key, online), deployments)
        for key, item in states.items()
        if item.report and key in online
        for link in item.report.links
        if online.keys() >= {link.target, *link.via}
    )
    reports = (item.report for key, item in states.items() if item.report and key in online)
    reported = (warning for report in reports for warning in report.warnings)
    warnings = [*filter(None, inputs.own_problems), *_warnings(nodes), *reported]
    status = Status(
        nodes=nodes,
        nearby=tuple(discovered[key] for key in sorted(discovered) if key not in names),
        links=choose_links(paths),
        paths=paths,
        deployments=deployments,
        pairing_code=inputs.pairing_code,
        history=inputs.history,
    )
    return status.model_copy(update={"warnings": (*warnings, *link_warnings(status))})


def _resolve_link(link: Link, source_id: str, nodes: Mapping[str, Node]) -> Link:
    """Replace a link's node ids with names."""
    source, target = nodes[source_id], nodes[link.target]
    via = tuple(nodes[key].name for key in link.via)
    names = {"source": source.name, "target": target.name, "via": via}
    return classified(link, source, target).model_copy(update=names)


def _as_used(path: Link, deployments: Iterable[Deployment]) -> Link:
    """A private path is encrypted too, if its workers fell back to that."""
    transports = (each for item in deployments for each in item.transports if each.encrypts_all)
    used = {(link.source, link.address) for each in transports for link in each.links}
    return (
        path.model_copy(update={"encrypted": True}) if (path.source, path.address) in used else path
    )


def _node(key: str, name: str, state: PeerState, this_mac: bool) -> Node:
    identity = {"id": key, "name": name, "this_mac": this_mac, "address": state.address}
    if state.report and state.offline_reason is None:
        return state.report.node.model_copy(update=identity)
    hardware = state.report.node.hardware if state.report else None
    return Node(
        id=key, name=name, online=False, offline_reason=state.offline_reason, hardware=hardware
    )


def _deployments(
    states: Mapping[str, PeerState],
    own_id: str,
    names: Mapping[str, str],
    witnessed: Container[str],
) -> Iterator[Deployment]:
    """One for each record that calls for one, as its coordinator reports it, and any failures."""
    online = {key for key, item in states.items() if item.offline_reason is None}
    reported = [(key, d) for key, s in states.items() if s.report for d in s.report.deployments]
    own = states[own_id].report
    for record in own.records if own else ():
        seen = [(key, each) for key, each in reported if each.id == record.id]
        current = next((d for key, d in seen if key == record.coordinator and key in online), None)
        if current and (record.spec or not current.is_live):
            yield current
        elif spec := record.spec:
            latest = max((each for _, each in seen), key=lambda each: each.epoch, default=spec)
            name = names.get(record.coordinator, spec.coordinator)
            state = "changing" if record.applied else "loading"
            problems: tuple[Problem, ...] = ()
            if record.coordinator not in online and record.model in witnessed:
                state, problems = "recovering", (coordinator_lost(name),)
            elif record.coordinator not in online:
                state, problems = "waiting", (waiting_for_nodes(spec.name, [name]),)
            fields = latest.spec_fields | {"coordinator": name}
            sources = latest.sources if isinstance(latest, Deployment) else ()
            yield Deployment(**fields, state=state, sources=sources, workers=(), problems=problems)


def _warnings(nodes: tuple[Node, ...]) -> Iterator[Problem]:
    yield from (finding.as_warning() for finding in setup_findings(nodes) if finding.is_urgent)
    for node in (node for node in nodes if node.online):
        name, device = node.name, node.hardware.device if node.hardware else None
        if device is None:
            cause, fix = f"MLX does not run on {name}.", "Run `thunderloom doctor` on it."
            yield Problem(code="worker", node=name, cause=cause, fix=fix)
        if node.load.pressure in ("warning", "critical"):
            cause, fix = f"{name} is short of memory.", "Close other apps, or move layers off it."
            yield Problem(code="memory", node=name, cause=cause, fix=fix)

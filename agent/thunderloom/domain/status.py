"""The whole cluster at one moment, as one agent sees it."""

from thunderloom.domain.base import Frozen
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.embedding import EmbeddingWorker
from thunderloom.domain.figures import Pair, pair_of
from thunderloom.domain.history import History
from thunderloom.domain.node import Link, NearbyNode, Node
from thunderloom.domain.problem import Problem
from thunderloom.domain.ring import Ring


class Status(Frozen):
    nodes: tuple[Node, ...] = ()  # in the order that they joined, the same on every Mac
    nearby: tuple[NearbyNode, ...] = ()
    links: tuple[Link, ...] = ()  # the best paths, which new workers take: one in each direction
    paths: tuple[Link, ...] = ()  # every measured path, including the links
    deployments: tuple[Deployment, ...] = ()
    warnings: tuple[Problem, ...] = ()
    pairing_code: str | None = None  # this Mac's, while it accepts one
    history: History = History()

    @property
    def this_mac(self) -> Node:
        return next(node for node in self.nodes if node.this_mac)

    @property
    def is_local(self) -> bool:
        """Whether these are the nodes of `--local-nodes`, all on one machine."""
        return any(node.hardware and node.hardware.local_nodes for node in self.nodes)

    @property
    def is_idle(self) -> bool:
        """Whether no model is loading or generating on this Mac, so that it can be measured."""
        own = (item for item in self.deployments if self.this_mac.name in item.plan.nodes)
        return not any(item.is_starting or item.is_answering for item in own)

    @property
    def embedding_workers(self) -> list[EmbeddingWorker]:
        return [worker for node in self.nodes for worker in node.embedding_workers]

    @property
    def has_ending_workers(self) -> bool:
        """Whether a stopped model still holds memory, which a new plan should be able to use."""
        live = {deployment.id for deployment in self.deployments if deployment.is_live}
        live |= {worker.id for worker in self.embedding_workers}
        return any(node.reserved_bytes.keys() - live for node in self.nodes)

    @property
    def storage_warnings(self) -> tuple[Problem, ...]:
        """The warnings about running models whose files lack a second copy."""
        return tuple(warning for warning in self.warnings if warning.code == "disk")

    @property
    def pairs_in_use(self) -> set[Pair]:
        """The neighbours in the rings of the deployments that have workers."""
        replicas = (
            each for item in self.deployments if item.workers for each in item.plan.replicas
        )
        return {pair_of(*hop) for ring in filter(None, map(Ring.of, replicas)) for hop in ring.hops}

    def node(self, name: str) -> Node | None:
        return next((node for node in self.nodes if node.name == name), None)

    def link(self, source: str, target: str) -> Link | None:
        ends = (source, target)
        return next((link for link in self.links if (link.source, link.target) == ends), None)

    def latest(self, path: Link) -> Link | None:
        """The latest measurement of the same path."""
        return next((each for each in self.paths if _route(each) == _route(path)), None)

    def uses(self, path: Link) -> bool:
        """Whether tensors take this path: running workers' do, or else new workers' would."""
        transports = (each for item in self.deployments for each in item.transports)
        used = [_route(link) for transport in transports for link in transport.links]
        if any(route[:2] == (path.source, path.target) for route in used):
            return _route(path) in used
        link = self.link(path.source, path.target)
        return link is not None and link.path_key == path.path_key

    def deployment(self, deployment_id: str) -> Deployment | None:
        return next((item for item in self.deployments if item.id == deployment_id), None)

    def deployment_of(self, model: str) -> Deployment | None:
        return next((item for item in self.deployments if item.model == model), None)


def _route(path: Link) -> tuple[str, str, str | None, str | None]:
    return path.source, path.target, path.interface, path.target_interface

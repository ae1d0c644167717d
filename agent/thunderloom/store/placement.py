"""Placing files on Macs: a user's downloads, and one full copy of each deployed model."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress

from thunderloom.cluster.peers import Peers
from thunderloom.domain.deployment import Deployment
from thunderloom.domain.inventory import Transfer
from thunderloom.domain.manifest import Manifest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.spec.from_manifest import needed_files
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.validation import unknown_node
from thunderloom.protocol.model_files import START_TRANSFER, TransferRequest
from thunderloom.protocol.model_store import DownloadModel
from thunderloom.store.inventory import read_inventory
from thunderloom.store.policy import full_copy_candidates, node_with_most_space
from thunderloom.store.sources import FileSources

_log = logging.getLogger(__name__)


class FilePlacer:
    def __init__(self, status: Callable[[], Status], peers: Peers, sources: FileSources) -> None:
        self._status = status
        self._peers = peers
        self._sources = sources
        self._unchecked: dict[str, ModelSource] = {}  # by ref: may still need a full copy

    async def download(self, manifest: Manifest, request: DownloadModel) -> tuple[Transfer, ...]:
        """Start the transfers. If one Mac refuses, the error is raised after the others start."""
        source, files_by_node = (
            manifest.source,
            await asyncio.to_thread(_files_by_node, manifest, request),
        )
        if not files_by_node and not await self._has_full_copy(source):
            files_by_node = {
                node_with_most_space(await read_inventory(self._status, self._peers), source): None
            }
        for node in files_by_node:
            require_node(self._status(), node)
        transfers, problems = [], []
        for node, names in files_by_node.items():
            order = TransferRequest(source=source, names=names, purpose="download")
            try:
                transfers.append(
                    await self._peers.endpoint_by_name(node).call(START_TRANSFER, order)
                )
            except ThunderloomError as error:
                problems.append(error.problems[0].on(node))
        if problems:
            raise ThunderloomError(*problems)
        return tuple(filter(None, transfers))

    def mark_deployed(self, source: ModelSource) -> None:
        self._unchecked[source.ref] = source

    async def maintain_full_copies(self, changes: ChangeNotifier) -> None:
        """Have one Mac store a full copy of each deployed model, until cancelled.

        The leader of the first replica arranges it, once the deployment is ready so as not to delay
        it.
        """

        def due() -> list[Deployment]:
            deployments = self._status().deployments if self._unchecked else ()
            return [d for d in deployments if d.state == "ready" and d.model in self._unchecked]

        while await changes.until(due):
            deployment = due()[0]
            source = self._unchecked.pop(deployment.model)
            if deployment.plan.replicas[0].leader == self._status().this_mac.name:
                await self._ensure_full_copy(source, deployment)

    async def _ensure_full_copy(self, source: ModelSource, deployment: Deployment) -> None:
        if await self._has_full_copy(source):
            return
        inventory = await read_inventory(self._status, self._peers)
        if any(t.source == source and t.purpose != "deployment" for t in inventory.transfers):
            return
        order = TransferRequest(source=source, purpose="whole")
        for node in full_copy_candidates(self._status(), inventory, source, deployment.plan.nodes):
            with suppress(ThunderloomError):  # most likely, it has no room
                await self._peers.endpoint_by_name(node).call(START_TRANSFER, order)
                return
        _log.info("No Mac stores a full copy of %s: none allows it and has the room", source.name)

    async def _has_full_copy(self, source: ModelSource) -> bool:
        listings = await self._sources.listings(source)
        return any(len(listing.held) == listing.total_files for _, listing in listings)


def require_node(status: Status, name: str) -> str:
    if status.node(name) is None:
        raise ThunderloomError(unknown_node(name, [node.name for node in status.nodes]))
    return name


def _files_by_node(
    manifest: Manifest, request: DownloadModel
) -> Mapping[str, frozenset[str] | None]:
    """The files for each node. None means the whole model."""
    replicas = request.plan.replicas if request.plan else ()
    files_by_node = {
        node: needed_files(manifest, each, node) for each in replicas for node in each.nodes
    }
    return {**files_by_node, **dict.fromkeys(request.nodes)}

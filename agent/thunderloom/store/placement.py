"""Placing the files of a user's download on the Macs."""

import asyncio
from collections.abc import Callable, Mapping

from thunderloom.cluster.peers import Peers
from thunderloom.domain.inventory import Transfer
from thunderloom.domain.manifest import Manifest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.spec.from_manifest import needed_files
from thunderloom.planner.validation import unknown_node
from thunderloom.protocol.model_files import START_TRANSFER, TransferRequest
from thunderloom.protocol.model_store import DownloadModel
from thunderloom.store.inventory import read_inventory
from thunderloom.store.policy import node_with_most_space
from thunderloom.store.sources import FileSources


class FilePlacer:
    def __init__(self, status: Callable[[], Status], peers: Peers, sources: FileSources) -> None:
        self._status = status
        self._peers = peers
        self._sources = sources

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

"""Finds the unused files in the online Macs' stores, and deletes those that a person confirmed."""

import asyncio
from collections.abc import Callable

from thunderloom.cluster.peers import Peers
from thunderloom.domain.inventory import UnusedFiles
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.protocol.model_store import DELETE_FILES, DeleteFiles, Prune
from thunderloom.store.inventory import read_inventory
from thunderloom.store.sources import FileSources
from thunderloom.store.unused import unused_files


class Pruner:
    def __init__(self, status: Callable[[], Status], peers: Peers, sources: FileSources) -> None:
        self._status = status
        self._peers = peers
        self._sources = sources
        self._one_at_a_time = asyncio.Lock()  # two could each delete the copy that the other kept

    async def prune(self, request: Prune) -> tuple[UnusedFiles, ...]:
        """What would be deleted, or was. Confirmed files that are needed by now are kept."""
        confirmed = {(each.node, each.source): each.names for each in request.confirmed or ()}
        async with self._one_at_a_time:
            status, done = self._status(), []
            epochs = frozenset((d.id, d.epoch) for d in status.deployments if d.is_live)
            for unused in await self._find(status):
                names, is_preview = unused.names, request.confirmed is None
                if not is_preview:
                    names &= confirmed.get((unused.node, unused.source), frozenset())
                if not names:
                    continue
                order = DeleteFiles(
                    source=unused.source, names=names, epochs=epochs, is_preview=is_preview
                )
                try:
                    size = await self._peers.endpoint_by_name(unused.node).call(DELETE_FILES, order)
                except ThunderloomError as error:
                    raise ThunderloomError(error.problems[0].on(unused.node)) from None
                if size is not None:
                    done.append(unused.model_copy(update={"names": names, "size_bytes": size}))
            return tuple(done)

    async def _find(self, status: Status) -> list[UnusedFiles]:
        inventory = await read_inventory(self._status, self._peers)
        models = (model for shelf in inventory.shelves for model in shelf.models)
        stored = dict.fromkeys(model.source for model in models if model.place == "store")
        in_transfer = {transfer.source.ref for transfer in inventory.transfers}
        found: list[UnusedFiles] = []
        for source in stored:
            if source.ref in in_transfer:
                continue
            if manifest := await self._sources.known_manifest(source):
                copies = await self._sources.listings(ModelSource(ref=source.ref))
                listings = [(mac.name, listing) for mac, listing in copies]
                unused = unused_files(manifest, listings, status.deployments)
                found += await asyncio.to_thread(list, unused)
        return found

"""The models that can be loaded without the internet."""

import asyncio
from collections import defaultdict
from collections.abc import Callable

from thunderloom.cluster.peers import Peers
from thunderloom.domain.embedding import EmbeddingSpec
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.on_demand import AvailableModel
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.models.local.store import LocalStore
from thunderloom.store.inventory import read_inventory
from thunderloom.store.resolve import find_head, resolve_model
from thunderloom.store.sources import FileSources

_Copies = frozenset[tuple[str, ModelSource, int]]  # each one's Mac, revision and number of files


class AvailableModels:
    def __init__(
        self, store: LocalStore, sources: FileSources, status: Callable[[], Status], peers: Peers
    ) -> None:
        self._store = store
        self._sources = sources
        self._status = status
        self._peers = peers
        self._known: dict[str, tuple[_Copies, AvailableModel]] = {}
        self._listing: asyncio.Task[tuple[AvailableModel, ...]] | None = None

    async def describe(self, model: str) -> ModelSpec | EmbeddingSpec:
        """Raises if the online Macs lack any of its files. The Hub is never asked."""
        resolved = await resolve_model(model, self._store, self._sources, internet=False)
        spec = await asyncio.to_thread(resolved.describe_any)
        if isinstance(spec, EmbeddingSpec):
            return spec
        head = await find_head(spec, self._sources, asks_hub=False)
        drafter = await asyncio.to_thread(head.describe) if head else spec.own_drafter
        return spec.model_copy(update={"own_drafter": drafter})

    async def listed(self) -> tuple[AvailableModel, ...]:
        """A burst of requests shares one listing."""
        if self._listing is None or self._listing.done():
            self._listing = asyncio.create_task(self._list())
        return await asyncio.shield(self._listing)

    async def _list(self) -> tuple[AvailableModel, ...]:
        copies: defaultdict[str, _Copies] = defaultdict(frozenset)
        for shelf in (await read_inventory(self._status, self._peers)).shelves:
            for each in shelf.models:
                copies[each.source.ref] |= {(shelf.node, each.source, each.held_files)}
        # A person's own folder is in no inventory. It is known once they have run it.
        status = self._status()
        running = [each.model for each in status.deployments] + [
            each.model for each in status.embedding_workers
        ]
        models = sorted({*copies, *running, *status.history.deployments})
        known, self._known = self._known, {}
        for model in models:
            seen, found = known.get(model, (None, None))
            if seen != copies[model] or model.startswith("/"):  # a folder can change unlisted
                found = await self._summarise(model)
            if found:
                self._known[model] = copies[model], found
        return tuple(found for _, found in self._known.values())

    async def _summarise(self, model: str) -> AvailableModel | None:
        try:
            spec = await self.describe(model)
        except ThunderloomError:
            return None
        if isinstance(spec, ModelSpec) and spec.drafter:  # it runs only beside its model
            return None
        listings = await self._sources.listings(spec.source)
        return AvailableModel(
            source=spec.source,
            kind="embedding" if isinstance(spec, EmbeddingSpec) else "chat",
            architecture=spec.architecture,
            parameters=spec.parameters,
            weight_bytes=spec.weight_bytes,
            dtype=spec.dtype,
            quantisation=spec.quantisation,
            hidden_size=spec.dimensions if isinstance(spec, EmbeddingSpec) else spec.hidden_size,
            max_context=spec.max_tokens if isinstance(spec, EmbeddingSpec) else spec.max_context,
            sees_pictures=isinstance(spec, ModelSpec) and bool(spec.vision),
            stored_s=min((listing.stored_s for _, listing in listings), default=0.0),
        )

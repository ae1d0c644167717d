"""Resolving what a user typed to one revision of a model.

The Hub is asked only as a last resort.
"""

import asyncio
from typing import NamedTuple

from thunderloom.cluster.library.choices import choose_revision
from thunderloom.cluster.library.sources import Sources
from thunderloom.domain.manifest import Manifest, is_on_hub
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.headers import checkpoint_of
from thunderloom.models.reference import resolve_reference
from thunderloom.models.spec import describe
from thunderloom.models.store import Store


class Found(NamedTuple):
    manifest: Manifest
    is_stored: bool  # the Macs together have all its files

    def describe(self) -> ModelSpec:
        """The model's spec. Blocks, and refuses a model that could never run."""
        return describe(self.manifest.source, checkpoint_of(self.manifest), self.is_stored)


async def find_model(text: str, store: Store, sources: Sources) -> Found:
    try:
        source = ModelSource(ref=await asyncio.to_thread(resolve_reference, text))
    except ThunderloomError:
        elsewhere = ModelSource(ref=text.strip().rstrip("/"))  # it may be a folder on another Mac
        if elsewhere.is_folder and (found := await _in_cluster(elsewhere, sources)):
            return found
        raise
    copy = await asyncio.to_thread(store.resolve, source.ref)
    if copy and copy.is_whole:
        return Found(copy.manifest, is_stored=True)
    found = await _in_cluster(source, sources)
    if found and (found.is_stored or is_on_hub(found.manifest.source)):
        return found
    try:
        return Found(await sources.hub_manifest(source), is_stored=False)
    except ThunderloomError as error:
        if found:  # a partial copy from the LM Studio folder of a Mac that is now offline
            return found
        if error.code == "unreachable":
            await asyncio.to_thread(store.require_connected)  # the likelier cause
        raise


async def _in_cluster(source: ModelSource, sources: Sources) -> Found | None:
    chosen = choose_revision([listing for _, listing in await sources.listings(source)])
    manifest = await sources.known_manifest(chosen[0]) if chosen else None
    return Found(manifest, chosen[1]) if manifest and chosen else None

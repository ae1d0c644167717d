"""Resolving what a user typed to one revision of a model.

The Hub is asked only as a last resort.
"""

import asyncio
from typing import NamedTuple

from thunderloom.domain.manifest import Manifest, is_on_hub
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.local.store import LocalStore
from thunderloom.models.references import resolve_reference
from thunderloom.models.spec.describe import describe_checkpoint
from thunderloom.models.spec.from_manifest import checkpoint_from_manifest
from thunderloom.store.policy import choose_revision
from thunderloom.store.sources import FileSources


class ResolvedModel(NamedTuple):
    manifest: Manifest
    is_stored: bool  # the Macs together have all its files

    def describe(self) -> ModelSpec:
        """The model's spec. Blocks, and refuses a model that could never run."""
        return describe_checkpoint(
            self.manifest.source, checkpoint_from_manifest(self.manifest), self.is_stored
        )


async def resolve_model(text: str, store: LocalStore, sources: FileSources) -> ResolvedModel:
    try:
        source = ModelSource(ref=await asyncio.to_thread(resolve_reference, text))
    except ThunderloomError:
        elsewhere = ModelSource(ref=text.strip().rstrip("/"))  # it may be a folder on another Mac
        if elsewhere.is_folder and (found := await _in_cluster(elsewhere, sources)):
            return found
        raise
    copy = await asyncio.to_thread(store.resolve, source.ref)
    if copy and copy.is_whole:
        return ResolvedModel(copy.manifest, is_stored=True)
    found = await _in_cluster(source, sources)
    if found and (found.is_stored or is_on_hub(found.manifest.source)):
        return found
    try:
        return ResolvedModel(await sources.hub_manifest(source), is_stored=False)
    except ThunderloomError as error:
        if found:  # a partial copy from the LM Studio folder of a Mac that is now offline
            return found
        if error.code == "unreachable":
            await asyncio.to_thread(store.require_connected)  # the likelier cause
        raise


async def _in_cluster(source: ModelSource, sources: FileSources) -> ResolvedModel | None:
    chosen = choose_revision([listing for _, listing in await sources.listings(source)])
    manifest = await sources.known_manifest(chosen[0]) if chosen else None
    return ResolvedModel(manifest, chosen[1]) if manifest and chosen else None

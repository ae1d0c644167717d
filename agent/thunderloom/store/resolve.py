"""Resolving what a user typed to one revision of a model.

The Hub is asked only as a last resort.
"""

import asyncio
import json
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from thunderloom.domain.drafters import head_references, why_unsuited
from thunderloom.domain.embedding import EmbeddingSpec
from thunderloom.domain.manifest import Manifest, is_on_hub
from thunderloom.domain.model import ModelSource, ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.adapter_base import base_folders, base_reference, explaining_base, on_base
from thunderloom.models.local.store import LocalStore
from thunderloom.models.references import resolve_reference
from thunderloom.models.spec.adapter_files import StoredAdapter
from thunderloom.models.spec.checkpoint import Checkpoint
from thunderloom.models.spec.describe import describe_checkpoint
from thunderloom.models.spec.embedding import describe_embedding
from thunderloom.models.spec.from_manifest import checkpoint_from_manifest, weight_files
from thunderloom.models.spec.sentence_transformers import is_embedding_model
from thunderloom.store.policy import choose_revision
from thunderloom.store.sources import FileSources, no_source_error


class ResolvedModel(NamedTuple):
    manifest: Manifest
    is_stored: bool  # the Macs together have all its files, and all its base's
    base: Manifest | None = None  # if the model is only an adapter

    @property
    def manifests(self) -> tuple[Manifest, ...]:
        return (self.manifest, self.base) if self.base else (self.manifest,)

    def checkpoint(self) -> Checkpoint:
        """Blocks."""
        own = checkpoint_from_manifest(self.manifest)
        return on_base(own, checkpoint_from_manifest(self.base)) if self.base else own

    def describe(self) -> ModelSpec:
        """The model's spec. Blocks, and refuses a model that could never run."""
        spec = describe_checkpoint(self.manifest.source, self.checkpoint(), self.is_stored)
        return spec.model_copy(update={"base": self.base.source}) if self.base else spec

    def describe_any(self) -> ModelSpec | EmbeddingSpec:
        """The same, for a model that may be an embedding model."""
        if is_embedding_model(json.loads(self.manifest.config)):
            return describe_embedding(self.manifest.source, self.checkpoint())
        return self.describe()


async def find_head(spec: ModelSpec, sources: FileSources, asks_hub: bool) -> ResolvedModel | None:
    """The model's MTP head, if that is published apart. One that the Macs have comes first."""

    async def stored(source: ModelSource) -> ResolvedModel | None:
        found = await _in_cluster(source, sources)
        return found if found and found.is_stored else None

    async def on_hub(source: ModelSource) -> ResolvedModel | None:
        return ResolvedModel(await sources.hub_manifest(source), is_stored=False)

    places = [stored, on_hub] if asks_hub and not (spec.base or spec.source).is_folder else [stored]
    for find, ref in product(places, head_references(spec)):
        with suppress(ThunderloomError):
            if found := await find(ModelSource(ref=ref)):
                head = await asyncio.to_thread(found.describe)
                if head.drafter and not why_unsuited(head, spec):
                    return found
    return None


async def resolve_model(
    text: str, store: LocalStore, sources: FileSources, internet: bool = True
) -> ResolvedModel:
    """Without `internet`, a model of which the Macs lack any file is refused."""
    return await with_base(await _resolve(text, store, sources, internet), store, sources, internet)


async def with_base(
    found: ResolvedModel, store: LocalStore, sources: FileSources, internet: bool = True
) -> ResolvedModel:
    """Add the base, if the model is only an adapter."""
    if weight_files(found.manifest):
        return found
    source, own = found.manifest.source, await asyncio.to_thread(found.checkpoint)
    if own.adapter is None:
        return found
    reference = await _base_reference(source, own.adapter, sources)
    with explaining_base(source, own.adapter, reference):
        base = await _resolve(reference, store, sources, internet)
        on_base(own, await asyncio.to_thread(base.checkpoint))
    return ResolvedModel(found.manifest, found.is_stored and base.is_stored, base.manifest)


async def _base_reference(source: ModelSource, adapter: StoredAdapter, sources: FileSources) -> str:
    """The base's folder may be on another Mac, as the adapter's may."""
    for folder in base_folders(source, adapter):
        if await sources.listings(ModelSource(ref=folder)):
            return folder
    return await asyncio.to_thread(base_reference, source, adapter)


async def _resolve(
    text: str, store: LocalStore, sources: FileSources, internet: bool
) -> ResolvedModel:
    try:
        source = ModelSource(ref=await asyncio.to_thread(resolve_reference, text))
    except ThunderloomError as error:
        elsewhere = ModelSource(ref=text.strip().rstrip("/"))  # it may be a folder on another Mac
        found = await _in_cluster(elsewhere, sources) if elsewhere.is_folder else None
        if found and (found.is_stored or internet):
            return found
        if not (elsewhere.is_folder and sources.macs()[1:]):
            raise
        problem = error.problems[0]
        fix = f"{problem.fix} If it is on another Mac, deploy it at that Mac first."
        raise ThunderloomError(problem.model_copy(update={"fix": fix})) from error
    if source.is_folder and (copy := await asyncio.to_thread(store.resolve, source.ref)):
        return ResolvedModel(copy.manifest, is_stored=True)
    found = await _in_cluster(source, sources)  # another Mac may hold a newer revision
    if not (internet or (found and found.is_stored)):
        raise no_source_error(source)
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

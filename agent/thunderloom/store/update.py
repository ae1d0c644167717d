"""Updating a stored model to the Hub's latest revision.

The new revision is stored beside the old one. The cluster goes on using the old one until the new
one is whole, and nothing here deletes it.
"""

import asyncio

from thunderloom.domain.inventory import ModelUpdate, Transfer
from thunderloom.domain.manifest import Manifest, is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.local.store import LocalStore
from thunderloom.protocol.model_store import DownloadModel
from thunderloom.store.placement import FilePlacer
from thunderloom.store.resolve import ResolvedModel, resolve_model, with_base
from thunderloom.store.sources import FileSources


async def update_model(
    model: str, store: LocalStore, sources: FileSources, placer: FilePlacer
) -> ModelUpdate:
    """Start fetching the newer revisions of a model and, if it is an adapter, of its base."""
    stored = await resolve_model(model, store, sources)
    source = stored.manifest.source
    if not await sources.listings(source):
        cause = f"{source.ref} is on no Mac that is online, so there is nothing to update."
        raise ThunderloomError.of("input", cause, "Download it instead.")
    if not any(is_on_hub(each.source) for each in stored.manifests):
        cause = f"{source.ref} is used in place, and has no Hugging Face revision to compare with."
        raise ThunderloomError.of("input", cause, "Replace its files, and they are loaded again.")

    own = await _latest(stored.manifest, sources)
    latest = await with_base(ResolvedModel(own, is_stored=False), store, sources)
    if latest.base:
        latest = latest._replace(base=await _latest(latest.base, sources))
    await asyncio.to_thread(latest.describe_any)  # refuses a revision that could not run

    new = [each for each in latest.manifests if each not in stored.manifests]
    await asyncio.to_thread(store.share, [each.source for each in new])
    transfers: list[Transfer] = []
    for manifest in new:
        ref = manifest.source.ref
        request = DownloadModel(model=ref, nodes=await _whole_on(ref, sources))
        transfers += await placer.download(manifest, request)
    return ModelUpdate(
        ref=source.ref, revisions=tuple(each.source for each in new), transfers=tuple(transfers)
    )


async def _latest(stored: Manifest, sources: FileSources) -> Manifest:
    """Many commits change only the model card, and those do not count."""
    if not is_on_hub(stored.source):
        return stored
    latest = await sources.hub_manifest(ModelSource(ref=stored.source.ref))
    is_same = latest.source == stored.source or _checksums(latest) == _checksums(stored)
    return stored if is_same else latest


def _checksums(manifest: Manifest) -> dict[str, str | None]:
    return {file.name: file.checksum for file in manifest.files}


async def _whole_on(ref: str, sources: FileSources) -> tuple[str, ...]:
    listings = await sources.listings(ModelSource(ref=ref))
    return tuple(sorted({mac.name for mac, each in listings if len(each.held) == each.total_files}))

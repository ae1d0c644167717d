"""Which of a model's stored files can be deleted. Pure.

A running revision keeps what each Mac's layers read, and two copies of every file. A revision that
a newer, complete one has replaced keeps nothing. Any other keeps one copy of every file.
"""

from collections.abc import Collection, Iterator, Sequence

from thunderloom.domain.deployment import Deployment
from thunderloom.domain.inventory import UnusedFiles
from thunderloom.domain.manifest import Manifest, is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.models.spec.from_manifest import needed_files, weight_files
from thunderloom.protocol.model_files import FileListing
from thunderloom.store.policy import choose_revision

Listings = Sequence[tuple[str, FileListing]]  # each with the name of its Mac


def unused_files(
    manifest: Manifest, listings: Listings, deployments: Collection[Deployment]
) -> Iterator[UnusedFiles]:
    """`listings` are the online Macs' copies of every revision of this manifest's model."""
    source = manifest.source
    live = [each for each in deployments if each.is_live]
    # One that is starting may be about to read any file, and may not know its sources yet.
    if any(each.state != "ready" and _may_read(each, source) for each in live):
        return
    users = [each for each in live if source in each.sources]
    copies = [(node, listing) for node, listing in listings if listing.source == source]
    stored = {node: listing.held for node, listing in copies if listing.place == "store"}
    if not users and _is_replaced(source, [listing for _, listing in listings]):
        for node in stored:
            yield UnusedFiles(node=node, source=source, names=manifest.names, is_old=True)
        return

    kept = {node: held & _read_on(node, manifest, users) for node, held in stored.items()}
    outside = {node: listing.held for node, listing in copies if listing.place != "store"}
    fullest_first = sorted(stored, key=lambda node: (-len(stored[node]), node))
    for name in manifest.names:
        holders = {node for held in (kept, outside) for node in held if name in held[node]}
        spare = [node for node in fullest_first if name in stored[node] and node not in holders]
        for node in spare[: max(0, (2 if users else 1) - len(holders))]:
            kept[node] |= {name}
    weights = {file.name for file in weight_files(manifest)}
    for node, held in stored.items():
        # Weights are of no use without the small files.
        if names := (held & weights if kept[node] else held) - kept[node]:
            yield UnusedFiles(node=node, source=source, names=names)


def _may_read(deployment: Deployment, source: ModelSource) -> bool:
    return not deployment.sources or any(each.ref == source.ref for each in deployment.sources)


def _read_on(node: str, manifest: Manifest, users: Collection[Deployment]) -> frozenset[str]:
    """A Mac with layers keeps all that it has of a draft model, or of an adapter's base."""
    return frozenset[str]().union(
        *(
            needed_files(manifest, replica, node, with_drafter=len(each.sources) > 1)
            if each.model == manifest.source.ref
            else manifest.names
            for each in users
            for replica in each.plan.replicas
            if node in replica.nodes
        )
    )


def _is_replaced(source: ModelSource, listings: Collection[FileListing]) -> bool:
    """A copy from LM Studio does not replace a download of the same name, nor the reverse."""

    def first_stored_s(revision: ModelSource) -> float:
        return min(each.stored_s for each in alike if each.source == revision)

    alike = [each for each in listings if is_on_hub(each.source) == is_on_hub(source)]
    if not any(each.source == source for each in alike):
        return False
    current, is_complete = choose_revision(alike) or (source, False)
    return is_complete and first_stored_s(source) < first_stored_s(current)

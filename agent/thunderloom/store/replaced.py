"""Whether a revision that is running has been replaced by another. Pure."""

from collections.abc import Collection, Mapping

from thunderloom.domain.manifest import is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.protocol.model_files import FileListing
from thunderloom.store.policy import choose_revision


def replacement_of(
    running: ModelSource, listings: Mapping[str, Collection[FileListing]], started_by: str | None
) -> ModelSource | None:
    """`listings` has each online Mac's copies of the model, by the Mac's name."""
    everywhere = [listing for own in listings.values() for listing in own]
    if is_on_hub(running):
        newest, is_complete = choose_revision(everywhere) or (running, False)
        return newest if is_complete and newest != running else None
    # Another Mac may have an unrelated folder at this path, so the one that deployed it decides.
    if started_by is None or started_by not in listings:
        return None
    folders = _in_place(listings[started_by]) or _in_place(everywhere)
    return None if running in folders else next(iter(folders), None)


def _in_place(listings: Collection[FileListing]) -> list[ModelSource]:
    return [listing.source for listing in listings if listing.place in ("folder", "lm-studio")]

"""Checks that a worker's folders still hold the revisions that it was assigned.

A worker reads its weights lazily, and reads more when layers move to it. If a person saved other
weights meanwhile, it would hold some layers of each revision.
"""

from contextlib import suppress
from pathlib import Path

from thunderloom.domain.manifest import is_on_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.local.copies import read_model_folder
from thunderloom.models.local.store_entry import StoreEntry


def require_unchanged(folders: dict[ModelSource, str], node: str) -> None:
    """Blocks."""
    for source, folder in folders.items():
        if not _holds(Path(folder), source):
            cause = f"The files in {folder} changed while {node} was loading them."
            fix = "Deploy the model again once they have all been saved."
            raise ThunderloomError.of("model", cause, fix, node)


def _holds(folder: Path, source: ModelSource) -> bool:
    if is_on_hub(source) or StoreEntry.at(folder):  # each such revision has a folder of its own
        return True
    with suppress(ThunderloomError):
        return read_model_folder(folder, source.ref, "folder").source == source
    return False

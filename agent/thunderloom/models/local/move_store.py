"""Moves the model store to another folder. Blocks.

The old store stays complete and in use until every file has been copied.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.local.checksums import CHUNK_BYTES
from thunderloom.models.local.store import (
    LocalStore,
    explain_disk_errors,
    require_disk_space,
    usable_disk_bytes,
)
from thunderloom.models.local.store_entry import StoreEntry


def store_folder_in(chosen: str, node: str) -> Path:
    """The store's subfolder of `chosen`, so that deleting a model cannot touch a user's file."""
    with suppress(OSError, ValueError, RuntimeError):
        parent = Path(chosen.strip()).expanduser()
        if parent.is_absolute() and parent.is_dir():
            own = parent.resolve()
            if own.parent.name == "Thunderloom Models":  # the user chose an existing store
                return own
            return own / "Thunderloom Models" / node.replace("/", "-").replace(".", "-")
    fix = "Connect the disk, and give the whole path of a folder on it."
    raise ThunderloomError.of("input", f"There is no folder {chosen[:200]!r}.", fix)


def move_store(
    store: LocalStore, folder: Path | None, on_progress: Callable[[float], None]
) -> None:
    """None means the default folder. A store whose disk is not connected is left as it is."""
    old, new = store.folder, folder or store.default_folder
    if new.resolve() == old.resolve():
        return
    if new.resolve().is_relative_to(old.resolve()):
        raise ThunderloomError.of("input", f"{new} is inside the store.", "Choose another folder.")
    entries = store.entries()
    total_bytes, done_bytes = sum(map(_held_bytes, entries)), 0

    def advance(size: int) -> None:
        nonlocal done_bytes
        done_bytes += size
        on_progress(done_bytes / max(1, total_bytes))

    with explain_disk_errors(new):
        new.mkdir(parents=True, exist_ok=True)
        if entries and old.stat().st_dev != new.stat().st_dev:
            require_disk_space("The store", total_bytes, usable_disk_bytes(new), new)
        for entry in entries:
            _copy(entry, new / entry.folder.relative_to(old), advance)
    store.configure(folder=str(folder) if folder else None)
    with explain_disk_errors(old):
        for entry in entries:
            entry.delete()


def _held_bytes(entry: StoreEntry) -> int:
    return sum(file.size_bytes for file in entry.manifest.files if entry.checksum(file))


def _copy(entry: StoreEntry, folder: Path, advance: Callable[[int], None]) -> None:
    """Copy the complete files, except those that an interrupted move has already copied."""
    target = StoreEntry.create(folder, entry.manifest)
    for file in entry.manifest.files:
        if not (checksum := entry.checksum(file)):
            continue
        if target.checksum(file) != checksum:
            path = target.begin(file)
            path.unlink(missing_ok=True)
            _link_or_copy(entry.folder / file.name, path)
            target.finish(file, checksum)
        advance(file.size_bytes)


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:  # another disk
        with source.open("rb") as reading, target.open("wb") as writing:
            shutil.copyfileobj(reading, writing, CHUNK_BYTES)
            writing.flush()
            os.fsync(writing.fileno())

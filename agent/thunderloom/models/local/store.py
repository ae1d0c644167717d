"""The models on this Mac: those in Thunderloom's store, and those used in place. Blocks."""

import errno
import hashlib
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from thunderloom.domain.base import Frozen
from thunderloom.domain.manifest import Manifest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import GB, format_bytes
from thunderloom.models.local.copies import (
    LocalCopy,
    external_models,
    most_complete,
    read_model_folder,
    subfolders,
)
from thunderloom.models.local.store_entry import StoreEntry
from thunderloom.protocol.home import Home
from thunderloom.protocol.prefix_folder import PrefixFolder
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

_SPARE_BYTES, _SPARE_PART = 2 * GB, 0.02  # the lesser of these is left free on the disk
_MAX_SHARED = 256
_MAKE_ROOM = "Delete a model, or move the store to a larger disk."


@stored_as("library.json")
class StoreSettings(Frozen):
    version: Literal[1] = 1
    folder: str | None = None  # None: in the state folder
    keeps_whole: bool = True
    shared: tuple[str, ...] = ()  # the models that were deployed or downloaded for the cluster


class LocalStore:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.prefix_folder = PrefixFolder.of(home)
        self._file = home.library / "library.json"
        self._changing = threading.Lock()
        self.settings = read_stored(self._file, StoreSettings) or StoreSettings()
        self.default_folder = home.library / "models"

    @property
    def folder(self) -> Path:
        return Path(self.settings.folder) if self.settings.folder else self.default_folder

    def configure(self, **changes: Any) -> None:
        with self._changing, explain_disk_errors(self._file):
            settings = self.settings.model_copy(update=changes)
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_stored(self._file, settings)
            self.settings = settings

    def copies(self, ref: str | None = None) -> list[LocalCopy]:
        """The copies of one model, or of all. Those outside the store come first."""
        found: list[LocalCopy] = []
        with suppress(OSError, ValueError, ThunderloomError):
            if ref is None or not ModelSource(ref=ref).is_folder:
                found += external_models(ref)
            elif Path(ref).is_dir():
                found.append(read_model_folder(Path(ref), ref, "folder"))
        if host := self._home.host:
            stored = LocalStore(host)._stored(ref)
            found += [replace(copy, place="folder") for copy in stored if copy.is_whole]
        return found + self._stored(ref)

    def shared_copies(self, ref: str) -> list[LocalCopy]:
        """Those that paired Macs may read: what the inventory lists, and the shared folders."""
        if ModelSource(ref=ref).is_folder:
            return self.copies(ref) if ref in self.settings.shared else self._stored(ref)
        return [copy for copy in self.copies(ref) if copy.is_listed]

    def share(self, sources: Iterable[ModelSource]) -> None:
        """A folder that is not on this Mac is left out, in case one is made there later."""
        known = self.settings.shared
        refs = {each.ref for each in sources if not each.is_folder or Path(each.ref).is_dir()}
        if new := sorted(refs.difference(known)):
            self.configure(shared=(*known, *new)[-_MAX_SHARED:])

    def find(self, source: ModelSource) -> LocalCopy | None:
        return most_complete(self.copies(source.ref), source)

    def resolve(self, ref: str) -> LocalCopy | None:
        """The copy that `ref` now refers to. Raises for a folder that holds no model."""
        source = ModelSource(ref=ref)
        return (
            read_model_folder(Path(ref), ref, "folder") if source.is_folder else self.find(source)
        )

    def entries(self, ref: str | None = None) -> list[StoreEntry]:
        models = [self.folder / _folder_name(ref)] if ref else subfolders(self.folder)
        found = (StoreEntry.at(folder) for model in models for folder in subfolders(model))
        return [entry for entry in found if entry]

    def entry(self, source: ModelSource) -> StoreEntry | None:
        return next((e for e in self.entries(source.ref) if e.manifest.source == source), None)

    def add(self, manifest: Manifest) -> StoreEntry:
        """The manifest's entry, which is created if it does not exist."""
        folder = self.folder / _folder_name(manifest.source.ref) / str(manifest.source.revision)
        self.require_connected()
        with self._changing, explain_disk_errors(folder):
            return StoreEntry.create(folder, manifest)

    def add_unchanged_files(self, manifest: Manifest) -> StoreEntry | None:
        """Start a revision's entry with hard links to the files that another revision shares.

        A new chat template then costs neither a download of the weights nor room for them.
        """
        here = {
            file.checksum: copy.folder / file.name
            for copy in self.copies(manifest.source.ref)
            for file in copy.manifest.files
            if file.checksum and file.name in copy.held and copy.source != manifest.source
        }
        unchanged = {file: here[file.checksum] for file in manifest.files if file.checksum in here}
        if not unchanged:
            return None
        entry = self.add(manifest)
        with self._changing:
            for file, path in unchanged.items():
                with suppress(OSError):  # on another disk, or a disk without links: it is fetched
                    entry.link(file, path)
        return entry

    def require_connected(self) -> None:
        """Raise if the store's folder is missing. Recreating it would fill the startup disk."""
        if self.settings.folder and not self.folder.is_dir():
            cause = f"The model store is in {self.folder}, and that disk is not connected."
            raise ThunderloomError.of("disk", cause, "Connect it, or choose another folder.")

    def room_bytes(self) -> int:
        self.require_connected()
        return usable_disk_bytes(self.folder)

    def _stored(self, ref: str | None) -> list[LocalCopy]:
        found = []
        for entry in self.entries(ref):
            with suppress(OSError):  # deleted meanwhile
                found.append(entry.as_copy())
        return found


def usable_disk_bytes(folder: Path) -> int:
    """The free space that models may use on the disk of `folder`, which need not exist yet."""
    disk = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
    return max(0, disk.free - min(_SPARE_BYTES, int(disk.total * _SPARE_PART)))


def require_disk_space(what: str, needed_bytes: int, free_bytes: int, folder: Path) -> None:
    if needed_bytes > free_bytes:
        cause = (
            f"{what} needs {format_bytes(needed_bytes)} more in {folder}, "
            f"where there is room for {format_bytes(max(0, free_bytes))}."
        )
        raise ThunderloomError.of("disk", cause, _MAKE_ROOM)


@contextmanager
def explain_disk_errors(path: Path) -> Iterator[None]:
    """Turn an OSError from writing to `path` into an error with a cause and a fix."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = f"The disk that holds {path} is full."
            raise ThunderloomError.of("disk", cause, _MAKE_ROOM) from error
        cause = f"{path} cannot be written: {error.strerror}."
        fix = "Check that its disk is connected, and that you may write there."
        raise ThunderloomError.of("disk", cause, fix) from error


def _folder_name(ref: str) -> str:
    name = re.sub(r"[^\w.-]+", "-", ModelSource(ref=ref).name, flags=re.ASCII).strip(".-")
    return f"{name[:80] or 'model'}-{hashlib.sha256(ref.encode(errors='replace')).hexdigest()[:8]}"

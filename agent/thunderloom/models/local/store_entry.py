"""One revision of a model in Thunderloom's store. Everything here blocks.

The folder is an ordinary model folder that may lack files. A file gets its final name only once it
has passed its checksum. Its checksum and mtime are then recorded in a small file, its *seal*. A
file that no longer matches its seal counts as missing until it has been checked again.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

from thunderloom.domain.manifest import Manifest, ModelFile
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.local.copies import LocalCopy
from thunderloom.protocol.stored import read_stored, write_atomically, write_stored

_METADATA = ".thunderloom"
_MANIFEST = f"{_METADATA}/manifest.json"


@dataclass(frozen=True)
class StoreEntry:
    folder: Path
    manifest: Manifest

    @classmethod
    def at(cls, folder: Path) -> Self | None:
        """The entry in this folder, or None if it has no readable manifest."""
        with suppress(OSError, ThunderloomError):
            path = folder / _MANIFEST
            if manifest := _read_manifest(path, path.stat().st_mtime_ns):
                return cls(folder, manifest)
        return None

    @classmethod
    def create(cls, folder: Path, manifest: Manifest) -> Self:
        (folder / _METADATA).mkdir(parents=True, exist_ok=True)
        if (known := cls.at(folder)) is None:  # the seals outlast a damaged manifest
            write_stored(folder / _MANIFEST, manifest)
        return known or cls(folder, manifest)

    def as_copy(self) -> LocalCopy:
        held = frozenset(file.name for file in self.manifest.files if self.checksum(file))
        return LocalCopy(self.manifest, "store", self.folder, held, self.stored_s)

    @property
    def stored_s(self) -> float:
        return (self.folder / _MANIFEST).stat().st_mtime

    def checksum(self, file: ModelFile) -> str | None:
        """The file's checksum, or None if the file is missing or no longer matches its seal."""
        with suppress(OSError, ValueError):
            checksum, changed_ns = self._seal(file).read_text().split()
            stat = (self.folder / file.name).stat()
            if (stat.st_size, stat.st_mtime_ns) == (file.size_bytes, int(changed_ns)):
                return checksum
        return None

    def present_bytes(self, files: Iterable[ModelFile]) -> int:
        """How many bytes of these files are on disk, including partial downloads."""
        return sum(
            min(file.size_bytes, _size(self.folder / file.name) or _size(self._unfinished(file)))
            for file in files
        )

    def begin(self, file: ModelFile) -> Path:
        """The path to download to. A file with no valid seal is moved there to be checked again."""
        path = self._unfinished(file)
        path.parent.mkdir(exist_ok=True)
        self.unseal(file)
        with suppress(FileNotFoundError):
            (self.folder / file.name).replace(path)
        if _size(path) > file.size_bytes:
            path.unlink()
        return path

    def finish(self, file: ModelFile, checksum: str) -> None:
        self._unfinished(file).replace(self.folder / file.name)
        self._write_seal(file, checksum)

    def link(self, file: ModelFile, identical: Path) -> None:
        """Take the file from another revision, in which it has the same published checksum."""
        assert file.checksum, "only a checksum shows that two files are identical"
        (self.folder / file.name).hardlink_to(identical.resolve())
        self._write_seal(file, file.checksum)

    def unseal(self, file: ModelFile) -> None:
        self._seal(file).unlink(missing_ok=True)

    def discard_unfinished(self, files: Iterable[ModelFile]) -> None:
        for file in files:
            self._unfinished(file).unlink(missing_ok=True)

    def unshared_bytes(self, files: Iterable[ModelFile]) -> int:
        """What deleting these files frees. A hard link from another revision keeps its bytes."""
        paths = (path for f in files for path in (self.folder / f.name, self._unfinished(f)))
        stats = (path.lstat() for path in paths if path.exists())
        return sum(stat.st_size for stat in stats if stat.st_nlink == 1)

    def delete_files(self, files: Iterable[ModelFile]) -> None:
        """Delete these files, and the whole entry if no other is left."""
        for file in files:
            self.unseal(file)
            (self.folder / file.name).unlink(missing_ok=True)
            self.discard_unfinished([file])
        if not self.present_bytes(self.manifest.files):
            self.delete()

    def delete(self) -> None:
        """Delete the manifest last, so that an interrupted deletion is still listed."""
        for file in self.manifest.files:
            (self.folder / file.name).unlink(missing_ok=True)
        self.discard_unfinished(self.manifest.files)
        shutil.rmtree(self.folder)
        with suppress(OSError):  # unless it has other revisions
            self.folder.parent.rmdir()

    def _write_seal(self, file: ModelFile, checksum: str) -> None:
        changed_ns = (self.folder / file.name).stat().st_mtime_ns
        self._seal(file).parent.mkdir(exist_ok=True)
        write_atomically(self._seal(file), f"{checksum} {changed_ns}".encode())

    def _unfinished(self, file: ModelFile) -> Path:
        return self.folder / _METADATA / "unfinished" / f"{file.name}.part"

    def _seal(self, file: ModelFile) -> Path:
        return self.folder / _METADATA / "seals" / f"{file.name}.seal"


@lru_cache(maxsize=128)
def _read_manifest(path: Path, changed_ns: int) -> Manifest | None:
    return read_stored(path, Manifest)


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0

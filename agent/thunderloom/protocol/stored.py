"""Reading and writing the versioned JSON files of the state folder."""

import logging
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.migrations import Document, migrate_json

Stored = TypeVar("Stored", bound=Frozen)

FORMATS: dict[str, type[Frozen]] = {}  # by file name, for `thunderloom doctor`

_IF_MOVED_AWAY = {
    "identity.json": "This Mac must then be paired again.",
    "roster.json": "This Mac must then be paired again.",
    "deployments.json": "Any other paired Mac then supplies the deployments.",
    "manifest.json": "The model's files are then checked again when it next runs.",
    "transfers.json": "Unfinished downloads must then be started again.",
    "deletions.json": "Macs that were offline may then keep deleted models.",
    "hub-token.json": "The token must then be given again.",
}
_DOCUMENT = TypeAdapter(Document)
_log = logging.getLogger(__name__)


def stored_as(file_name: str) -> Callable[[type[Stored]], type[Stored]]:
    def register(kind: type[Stored]) -> type[Stored]:
        FORMATS[file_name] = kind
        return kind

    return register


class StoredFile(Generic[Stored]):
    """State that must go on changing while the disk is full. `flush` tries the write again."""

    def __init__(self, path: Path, default: Stored) -> None:
        self.value = self._written = read_stored(path, type(default)) or default
        self._path = path

    def set(self, value: Stored) -> None:
        self.value = value
        self.flush()

    def flush(self) -> None:
        try:
            if self.value != self._written:
                write_stored(self._path, self.value)
                self._written = self.value
        except OSError as error:
            _log.warning("%s cannot be written: %s", self._path.name, error.strerror)


def read_stored(path: Path, kind: type[Stored]) -> Stored | None:
    """The file's value in today's version, or None if it is absent. Reading never changes it."""
    try:
        document = _DOCUMENT.validate_json(path.read_text(encoding="utf-8-sig"))
        return kind.model_validate(migrate_json(path.name, document))
    except FileNotFoundError:
        return None
    except (OSError, ValueError, LookupError, TypeError) as error:  # the last two from a migration
        raise ThunderloomError.of(
            "input",
            f"{path} is damaged, or was written by a newer Thunderloom.",
            "Update Thunderloom, restore the file, or move it away. "
            + _IF_MOVED_AWAY.get(path.name, "Its settings then return to their defaults."),
        ) from error


def write_stored(path: Path, value: Frozen) -> None:
    write_atomically(path, value.model_dump_json(indent=2).encode())


def write_atomically(path: Path, content: bytes, *, private: bool = True) -> None:
    """Replace `path` with a file that only the user can read.

    Unless `private`, it keeps the old file's permissions instead, or gets the usual ones if new.
    If this fails, as on a full disk, the old file is unchanged and no temporary file is left.
    """
    temporary = path.with_name(f".{path.name[:50]}.{secrets.token_hex(8)}")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(temporary, flags, 0o600 if private else 0o666)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if not private:
                with suppress(OSError):  # no old file, or a volume without permissions
                    shutil.copymode(path, temporary)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)

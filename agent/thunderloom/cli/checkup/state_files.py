"""Finds the files in a state folder that cannot be read."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import thunderloom.daemon.agent  # noqa: F401  # registers every format that an agent stores
from thunderloom.domain.base import Frozen
from thunderloom.domain.manifest import Manifest
from thunderloom.domain.problem import Problem, ThunderloomError
from thunderloom.models.local.store import LocalStore
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import FORMATS, read_stored


class _AnyDocument(Frozen):
    """The window's own files, whose types only it knows."""


def damaged_files(home: Home) -> Iterator[Problem]:
    files = {path: FORMATS.get(path.name, _AnyDocument) for path in home.path.glob("*.json")}
    files.pop(home.contact_file, None)  # each agent writes it anew
    with suppress(ThunderloomError):  # library.json is reported by itself
        manifests = LocalStore(home).folder.glob("*/*/.thunderloom/manifest.json")
        files |= dict.fromkeys(manifests, Manifest)
    for path, kind in sorted(files.items()):
        try:
            read_stored(path, kind)
        except ThunderloomError as error:
            yield from error.problems
    yield from filter(None, map(_damaged_database, home.path.glob("*.sqlite")))


def _damaged_database(path: Path) -> Problem | None:
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
        if database.execute("PRAGMA quick_check").fetchone() == ("ok",):
            return None
    fix = "Restore it from a backup, or move it away to start with no chats."
    return Problem(code="input", cause=f"{path} is damaged.", fix=fix)

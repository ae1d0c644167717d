"""The folder of the prefix cache on disk, which workers fill and the agent empties. Blocks.

An entry is a folder, MODEL/MAC/CHAT/KEY, with a file for each range of layers that was saved here.
MAC is the Mac that was asked. Every name is a hash, so deleting a model, a pairing or a chat is
deleting folders. Several processes may use it at once, and any of them may delete anything.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.model import ModelSource
from thunderloom.domain.prefix_cache import DEFAULT_LIMIT_BYTES
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import read_stored, stored_as, write_stored

LOCAL_NODES = "local"  # stands for the Mac that was asked, since theirs are new at each start

_SETTINGS = "prefix-cache.json"
_CACHE_TAG = "Signature: 8a477f597d28d172789f06886806bc55\n"  # backup tools skip such a folder
_TMUTIL_S = 60


@stored_as(_SETTINGS)
class PrefixCacheSettings(Frozen):
    version: Literal[1] = 1
    limit_bytes: Annotated[int, Field(ge=0)] = DEFAULT_LIMIT_BYTES


class _Entry(NamedTuple):
    used_s: float
    size_bytes: int
    path: Path


def group_of(source: ModelSource, asked_at: str, chat_id: str | None) -> str:
    """The folder of the entries that a request may use, relative to the cache's."""
    model = f"{_hashed(source.ref)}-{_hashed(source.revision)}"
    return f"{model}/{_hashed(asked_at)}/{_hashed(chat_id)}"


@dataclass(frozen=True)
class PrefixFolder:
    path: Path

    @classmethod
    def of(cls, home: Home) -> "PrefixFolder":
        """Local nodes share their host's."""
        return cls((home.host or home).path / "prefix-cache")

    def limit_bytes(self) -> int:
        settings = read_stored(self.path.with_name(_SETTINGS), PrefixCacheSettings)
        return (settings or PrefixCacheSettings()).limit_bytes

    def set_limit(self, limit_bytes: int) -> None:
        self.limit_bytes()  # a damaged or newer file is reported, and not overwritten
        write_stored(self.path.with_name(_SETTINGS), PrefixCacheSettings(limit_bytes=limit_bytes))
        if limit_bytes:
            self.trim(limit_bytes)
        else:
            self.clear()

    def create(self, entry: str) -> Path:
        """Make an entry's folder, which only the owner can read and no backup takes."""
        if not (tag := self.path / "CACHEDIR.TAG").exists():
            self.path.mkdir(mode=0o700, exist_ok=True)
            if sys.platform == "darwin":
                with suppress(OSError, subprocess.TimeoutExpired):
                    command = ["/usr/bin/tmutil", "addexclusion", str(self.path)]
                    subprocess.run(command, capture_output=True, timeout=_TMUTIL_S, check=False)
            tag.touch(0o600)
            tag.write_text(_CACHE_TAG)
        folder = self.path
        for name in entry.split("/"):
            (folder := folder / name).mkdir(mode=0o700, exist_ok=True)
        return folder

    def used_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self._entries())

    def trim(self, most_bytes: int) -> int:
        """Delete the least recently used entries. Return the bytes that are left."""
        entries = sorted(self._entries(), reverse=True)
        used = sum(entry.size_bytes for entry in entries)
        while used > most_bytes:
            oldest = entries.pop()
            shutil.rmtree(oldest.path, ignore_errors=True)
            used -= oldest.size_bytes
            with suppress(OSError):
                oldest.path.parent.rmdir()  # if that was its last entry
        return used

    def clear(self) -> None:
        self._delete("*/")

    def forget_model(self, ref: str, revision: str | None) -> None:
        self._delete(f"{_hashed(ref)}-{_hashed(revision) if revision else '*'}")

    def forget_chat(self, chat_id: str) -> None:
        self._delete(f"*/*/{_hashed(chat_id)}")

    def keep_only_macs(self, node_ids: Collection[str]) -> None:
        self._delete("*/*", but={_hashed(node_id) for node_id in (*node_ids, LOCAL_NODES)})

    def _delete(self, pattern: str, but: Collection[str] = ()) -> None:
        for folder in list(self.path.glob(pattern)):
            if folder.name not in but:
                shutil.rmtree(folder, ignore_errors=True)

    def _entries(self) -> Iterator[_Entry]:
        for group, names, _ in os.walk(self.path):
            if len(Path(group).relative_to(self.path).parts) == 3:
                for path in (Path(group, name) for name in names):
                    with suppress(OSError):
                        size = sum(file.stat().st_size for file in path.iterdir())
                        yield _Entry(path.stat().st_mtime, size, path)
                names.clear()


def _hashed(name: str | None) -> str:
    return hashlib.sha256((name or "").encode(errors="replace")).hexdigest()[:16]

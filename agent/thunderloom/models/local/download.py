"""Downloads one file into the store from the Hub or a peer, with resuming and a checksum test."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from typing import BinaryIO

from thunderloom.domain.manifest import ModelFile
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.local.checksums import FileHasher
from thunderloom.models.local.store import explain_disk_errors
from thunderloom.models.local.store_entry import StoreEntry

Chunks = AsyncGenerator[bytes, None]

_SYNC_BYTES = 16 << 20  # one fsync of a whole file at the end would leave the link idle


class CorruptFileError(Exception):
    """The file had the wrong checksum, and has been deleted."""


class _PartialFile:
    """A partial download. Every method blocks, and all run in order on one thread."""

    def __init__(self, entry: StoreEntry, file: ModelFile) -> None:
        self._entry, self._file = entry, file
        self._digest = FileHasher(file)
        self._opened: BinaryIO | None = None
        self._unsynced_bytes = 0

    def open(self) -> int:
        """Open the file, and return the number of bytes that an earlier attempt left."""
        with explain_disk_errors(self._entry.folder):
            path = self._entry.begin(self._file)
            self._opened = path.open("a+b")
            if size := path.stat().st_size:
                self._opened.seek(0)
                self._digest.add_remaining(self._opened)
            return size

    def append(self, data: bytes) -> None:
        assert self._opened
        with explain_disk_errors(self._entry.folder):
            self._opened.write(data)
            self._opened.flush()
            self._unsynced_bytes += len(data)
            if self._unsynced_bytes >= _SYNC_BYTES:
                os.fsync(self._opened.fileno())
                self._unsynced_bytes = 0
        self._digest.add(data)

    def finish(self, checksum: str) -> None:
        assert self._opened
        with explain_disk_errors(self._entry.folder):
            if self._digest.checksum != checksum:
                self._entry.discard_unfinished([self._file])
                raise CorruptFileError
            os.fsync(self._opened.fileno())
            self._opened.close()
            self._entry.finish(self._file, checksum)

    def close(self) -> None:
        with explain_disk_errors(self._entry.folder):
            if self._opened:
                self._opened.close()


async def download(
    entry: StoreEntry, file: ModelFile, read_from: Callable[[int], Chunks], checksum: Awaitable[str]
) -> None:
    """`read_from` takes a byte offset. After an interruption, the next call resumes the file."""
    part, loop = _PartialFile(entry, file), asyncio.get_running_loop()
    disk = ThreadPoolExecutor(1)
    writing = loop.run_in_executor(disk, lambda: None)
    try:
        size = await loop.run_in_executor(disk, part.open)
        if size < file.size_bytes:
            async with aclosing(read_from(size)) as chunks:
                async for chunk in chunks:
                    await asyncio.shield(writing)  # one chunk is written while the next arrives
                    writing = loop.run_in_executor(disk, part.append, chunk)
                    if (size := size + len(chunk)) > file.size_bytes:
                        break
        await asyncio.shield(writing)
        if size < file.size_bytes:
            cause = f"{file.name} was cut off after {size:,} of {file.size_bytes:,} bytes."
            raise ThunderloomError.of("unreachable", cause, "Check the connection, and try again.")
        await loop.run_in_executor(disk, part.finish, await checksum)
    finally:
        closing = loop.run_in_executor(disk, part.close)
        disk.shutdown(wait=False)
        await asyncio.shield(asyncio.gather(writing, closing, return_exceptions=True))

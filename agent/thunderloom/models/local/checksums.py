"""Checksums of files, in the two kinds that the Hub publishes."""

import hashlib
from typing import BinaryIO

from thunderloom.domain.manifest import ModelFile

CHUNK_BYTES = 1 << 20


class FileHasher:
    """Hashes a file with the algorithm of its expected checksum, or SHA-256 if it has none."""

    def __init__(self, file: ModelFile) -> None:
        self._kind = (file.checksum or "sha256").partition(":")[0]
        self._hash = hashlib.sha256()
        if self._kind == "git":
            self._hash = hashlib.sha1(b"blob %d\0" % file.size_bytes, usedforsecurity=False)

    @property
    def checksum(self) -> str:
        return f"{self._kind}:{self._hash.hexdigest()}"

    def add(self, data: bytes) -> None:
        self._hash.update(data)

    def add_remaining(self, opened: BinaryIO) -> str:
        """Blocks. Hash the rest of the open file, and return the checksum so far."""
        while data := opened.read(CHUNK_BYTES):
            self.add(data)
        return self.checksum

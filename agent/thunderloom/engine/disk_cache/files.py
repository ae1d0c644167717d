"""An entry's files. Each holds some layers' caches as separate parts, with a checksum for each.

A file is the length of a JSON header, the header, and the parts in its order. A part's checksum
also covers its name and its entry's, so a file in the wrong place is as damaged as a cut one.
"""

import hashlib
import json
import os
import secrets
import struct
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Pieces = Sequence[bytes | memoryview]

_LENGTH = struct.Struct("<I")
_MAX_HEADER_BYTES = 1 << 20
_SUFFIX = ".kv"


class Part(NamedTuple):
    name: str
    file: Path
    start: int
    size: int
    checksum: str

    def read(self) -> bytes | None:
        """None if it is gone or damaged. A damaged file is deleted, and so written again."""
        with suppress(OSError), self.file.open("rb") as file:
            file.seek(self.start)
            data = file.read(self.size)
            if _checksum(self.file.parent, self.name, [data]) == self.checksum:
                return data
        _delete(self.file)
        return None


def file_name(parts: Iterable[str]) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16] + _SUFFIX


def write_parts(entry: Path, parts: Mapping[str, Pieces]) -> None:
    """There is no fsync: the checksums show a file that a power cut left unfinished."""
    listed = [
        (name, sum(map(len, pieces)), _checksum(entry, name, pieces))
        for name, pieces in parts.items()
    ]
    header, temporary = json.dumps(listed).encode(), entry / f".{secrets.token_hex(8)}"
    try:
        with os.fdopen(
            os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb"
        ) as file:
            file.write(_LENGTH.pack(len(header)) + header)
            for pieces in parts.values():
                file.writelines(pieces)
        temporary.replace(entry / file_name(parts))
    finally:
        temporary.unlink(missing_ok=True)


def parts_in(entry: Path) -> dict[str, Part]:
    """By name, from every file that any earlier plan has left in this entry."""
    parts: dict[str, Part] = {}
    for file in entry.glob(f"*{_SUFFIX}"):
        try:
            parts |= _read_header(file)
        except (OSError, ValueError, TypeError, struct.error):
            _delete(file)
    return parts


def _read_header(path: Path) -> dict[str, Part]:
    with path.open("rb") as file:
        (length,) = _LENGTH.unpack(file.read(_LENGTH.size))
        listed = json.loads(file.read(min(length, _MAX_HEADER_BYTES)))
    parts, start = {}, _LENGTH.size + length
    for name, size, checksum in listed:
        parts[name] = Part(name, path, start, size, checksum)
        start += size
    is_whole = start == path.stat().st_size and all(part.size >= 0 for part in parts.values())
    if not is_whole or path.name != file_name(parts):
        raise ValueError("its header does not describe it")
    return parts


def _checksum(entry: Path, name: str, pieces: Pieces) -> str:
    digest = hashlib.sha256(f"{entry.name} {name} ".encode())
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[:32]


def _delete(file: Path) -> None:
    with suppress(OSError):
        file.unlink()

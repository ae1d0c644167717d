"""Verifying the hashes in a code signature, and in the seal that it puts on a bundle.

Whose certificate signed them is for macOS to judge. The layout is that of xnu's `cs_blobs.h`.
"""

import hashlib
import plistlib
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.parsers.expat import ExpatError

from bundler.macho import Code
from bundler.shell import files_in
from thunderloom.protocol.bundle import Bundle

_SUPERBLOB, _CODE_DIRECTORY = 0xFADE0CC0, 0xFADE0C02
_SHA256, _HASH_BYTES = 2, 32
_INFO_SLOT, _SEAL_SLOT = -1, -3
_SEAL = "_CodeSignature/CodeResources"
_TICKET = "CodeResources"  # which notarising staples on afterwards


@dataclass(frozen=True)
class _Directory:
    """Slots from 0 up hold the hashes of the code's pages, and those below, of other files."""

    slots: dict[int, bytes]
    page_bytes: int
    covered_bytes: int


def signature_fault(code: Code) -> str | None:
    data = code.read()
    directory = _directory(code, data)
    if directory is None or code.signature is None:
        return "has no SHA-256 signature"
    if directory.covered_bytes != code.signature.start:
        return "is signed only in part"
    covered = memoryview(data)[: directory.covered_bytes]
    for page, start in enumerate(range(0, len(covered), directory.page_bytes)):
        digest = hashlib.sha256(covered[start : start + directory.page_bytes]).digest()
        if digest != directory.slots.get(page):
            return "was changed after it was signed"
    return None


def seal_faults(bundle: Bundle, launcher: Code) -> Iterator[str]:
    """The launcher's signature covers Info.plist and the seal, which lists every other file."""
    contents = bundle.info_file.parent
    seal = contents / _SEAL
    try:
        listed = plistlib.loads(seal.read_bytes())["files2"]
    except (OSError, ValueError, KeyError, ExpatError):
        yield "The bundle has no seal."
        return
    directory = _directory(launcher, launcher.read())
    for slot, path in ((_INFO_SLOT, bundle.info_file), (_SEAL_SLOT, seal)):
        if not (directory and path.exists() and directory.slots.get(slot) == _sha256(path)):
            yield f"The launcher's signature does not cover this {path.name}."
    apart = {seal, contents / _TICKET, bundle.info_file, bundle.launcher}
    present = {path for path in files_in(bundle.path) if path not in apart}
    for name, entry in listed.items():
        if contents / name not in present:
            yield f"{name} was removed after sealing."
        elif not _is_as_sealed(contents / name, entry):
            yield f"{name} was changed after sealing."
    for path in sorted(present - {contents / name for name in listed}):
        yield f"{path.relative_to(bundle.path)} is not in the seal."


def _directory(code: Code, data: bytes) -> _Directory | None:
    blob = data[code.signature] if code.signature else b""
    try:
        magic, _, count = struct.unpack_from(">3I", blob)
        for index in range(count if magic == _SUPERBLOB else 0):
            _, start = struct.unpack_from(">2I", blob, 12 + 8 * index)
            if struct.unpack_from(">I", blob, start) != (_CODE_DIRECTORY,):
                continue
            fields = struct.unpack_from(">16xI4x3IxBxB", blob, start)
            first, special, pages, covered_bytes, algorithm, page_bits = fields
            if algorithm == _SHA256:
                offsets = {n: start + first + n * _HASH_BYTES for n in range(-special, pages)}
                slots = {n: blob[at : at + _HASH_BYTES] for n, at in offsets.items()}
                return _Directory(slots, 1 << page_bits, covered_bytes)
    except struct.error:
        pass
    return None


def _is_as_sealed(path: Path, entry: dict[str, object]) -> bool:
    if path.is_symlink():
        return entry.get("symlink") == str(path.readlink())
    return entry.get("hash2") == _sha256(path)


def _sha256(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()

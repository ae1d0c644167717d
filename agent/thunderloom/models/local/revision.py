"""The revision of a folder that is not from the Hub. Blocks."""

import hashlib
import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from thunderloom.domain.manifest import LOCAL_REVISION, MAX_FILES

_WHOLE_BYTES = 1 << 20  # a file up to this size is hashed whole
_SAMPLES, _SAMPLE_BYTES = 64, 1024


def folder_revision(folder: Path, names: Iterable[str]) -> str:
    """A hash of the files' names, sizes, modification times and sampled contents.

    Finder and `cp -p` preserve all of these, so copies on two Macs are one revision. The samples
    notice new weights that came with the old time, as from an archive with fixed times.
    """
    digest = hashlib.sha256()
    for name in sorted(names):
        stat = (folder / name).stat()
        sample = _sample(folder / name, stat.st_size, (stat.st_mtime_ns, stat.st_ctime_ns))
        digest.update(repr((name, stat.st_size, stat.st_mtime_ns, sample)).encode())
    return LOCAL_REVISION + digest.hexdigest()[:16]


@lru_cache(maxsize=2 * MAX_FILES)
def _sample(path: Path, size_bytes: int, times_ns: tuple[int, int]) -> bytes:
    """Cached by the inode's change time too, which no program can set back."""
    with path.open("rb") as file:
        if size_bytes <= _WHOLE_BYTES:
            return hashlib.sha256(file.read()).digest()
        offsets = (n * (size_bytes - _SAMPLE_BYTES) // _SAMPLES for n in range(1, _SAMPLES + 1))
        blocks = (os.pread(file.fileno(), _SAMPLE_BYTES, offset) for offset in offsets)
        return hashlib.sha256(b"".join(blocks)).digest()

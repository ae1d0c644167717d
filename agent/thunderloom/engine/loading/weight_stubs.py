"""Stubs for the weight files that this Mac does not store.

mlx-lm opens a checkpoint only if every weight is there. A stub has the real file's header and
nothing after it, so reading one of its tensors fails. MLX checks a file's length when it opens it,
so for that moment the stub is extended to the full size, as a sparse file.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from thunderloom.models.local.store_entry import StoreEntry
from thunderloom.models.spec.from_manifest import weight_files

_FOLDER = ".stubs"


def add_weight_stubs(folder: Path, view: Path) -> None:
    """Does nothing unless the folder is in the model store and lacks some weight files."""
    entry = StoreEntry.at(folder)
    if entry is None:
        return
    for file in weight_files(entry.manifest):
        link = view / file.name
        if file.header and not (link.exists() and entry.checksum(file)):
            header = file.header.encode()
            stub = view / _FOLDER / str(file.size_bytes) / file.name
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.write_bytes(struct.pack("<Q", len(header)) + header)
            link.unlink(missing_ok=True)
            link.symlink_to(stub)


@contextmanager
def stubs_at_full_size(view: Path) -> Iterator[None]:
    """Each stub is in a folder that is named after the real file's size."""
    header_bytes = {path: path.stat().st_size for path in (view / _FOLDER).glob("*/*")}
    try:
        for path in header_bytes:
            os.truncate(path, int(path.parent.name))
        yield
    finally:
        for path, size in header_bytes.items():
            os.truncate(path, size)

"""Reads the header of a safetensors file, whether it is on disk, on the Hub or in a manifest.

A file starts with the header's length in 8 bytes, then the header as JSON, then the tensor data.
Every function here raises ValueError for a malformed header.
"""

import json
from dataclasses import dataclass
from math import prod
from pathlib import Path

LENGTH_BYTES = 8
MAX_HEADER_BYTES = 100 << 20  # safetensors' own limit


@dataclass(frozen=True)
class TensorInfo:
    dtype: str  # as safetensors names it: BF16, U32, ...
    shape: tuple[int, ...]
    bytes: int

    @property
    def elements(self) -> int:
        return prod(self.shape)


class TruncatedFileError(ValueError):
    """The header is valid, but the file ends before the last tensor does."""

    def __init__(self, file_bytes: int, expected_bytes: int) -> None:
        super().__init__(f"it has {file_bytes:,} of {expected_bytes:,} bytes")


def header_length(prefix: bytes) -> int:
    """The header's length in bytes, from the first `LENGTH_BYTES` of the file."""
    length = int.from_bytes(prefix, "little")
    if len(prefix) != LENGTH_BYTES or not 0 < length <= MAX_HEADER_BYTES:
        raise ValueError("not a safetensors file")
    return length


def read_header(path: Path) -> str:
    """The header's text, exactly as it is stored. Blocks."""
    with path.open("rb") as file:
        length = header_length(file.read(LENGTH_BYTES))
        header = file.read(length)
    if len(header) < length:
        raise ValueError("the file ends inside its header")
    return header.decode()


def parse_header(header: str, file_bytes: int) -> dict[str, TensorInfo]:
    """The tensors by name, after checking that a file of `file_bytes` holds them all."""
    tensors, data_bytes = {}, 0
    try:
        for name, entry in json.loads(header).items():
            if name != "__metadata__":
                begin, end = entry["data_offsets"]
                shape = tuple(int(size) for size in entry["shape"])
                tensors[name] = TensorInfo(str(entry["dtype"]), shape, int(end - begin))
                data_bytes = max(data_bytes, int(end))
    except (TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError("not a safetensors header") from error
    if file_bytes < (expected_bytes := LENGTH_BYTES + len(header.encode()) + data_bytes):
        raise TruncatedFileError(file_bytes, expected_bytes)
    return tensors

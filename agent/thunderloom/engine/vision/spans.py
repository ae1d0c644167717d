"""Where a prompt's pictures stand among its tokens, and what follows from that. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice

import numpy as np
from numpy.typing import NDArray

Grid = tuple[int, int, int]  # a picture's first position, and its rows and columns of tokens


@dataclass(frozen=True, eq=False)
class PictureSpan:
    """The tokens of a picture, or of one tile of it, which the vision tower encodes together."""

    start: int
    stop: int
    digest: bytes  # SHA-256 of `data`
    data: bytes = field(repr=False)
    tile: int = 0
    is_two_way: bool = False  # its tokens attend to later ones too, so no chunk may end inside it
    shape: tuple[int, int] | None = None  # rows and columns, if positions have three axes


def prefix_key(tokens: list[int], spans: Sequence[PictureSpan]) -> list[int]:
    """All pictures have the same tokens, so in a key those give way to pieces of their hashes.

    The pieces are negative, which no token is, and fit in 64 bits.
    """
    key = list(tokens) if spans else tokens
    for span in spans:
        pieces = (~(int.from_bytes(span.digest[at : at + 8]) >> 1) for at in range(0, 32, 8))
        key[span.start : span.stop] = islice(cycle(pieces), span.stop - span.start)
    return key


def uncut(position: int, spans: Sequence[PictureSpan]) -> int:
    """The first place from `position` on at which a chunk may end."""
    inside = (s.stop for s in spans if s.is_two_way and s.start < position < s.stop)
    return next(inside, position)


def text_shift(grids: Sequence[Grid], position: int) -> int:
    """Text after a picture is numbered on from its longer side, and not from its last token."""
    return sum(max(rows, columns) - rows * columns for at, rows, columns in grids if at < position)


def rotary_positions(grids: Sequence[Grid], length: int) -> NDArray[np.int32]:
    """The time, row and column of each token. For text the three are equal."""
    positions = np.tile(np.arange(length, dtype=np.int32), (3, 1))
    for start, rows, columns in (grid for grid in grids if grid[0] < length):
        stop = min(start + rows * columns, length)
        row, column = np.divmod(np.arange(stop - start), columns)
        positions[:, start:stop] = positions[0, start] + np.stack([0 * row, row, column])
        positions[:, stop:] += max(rows, columns) - rows * columns
    return positions

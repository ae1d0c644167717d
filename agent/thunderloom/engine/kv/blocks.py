"""Prefix-cache blocks: runs of keys and values, copied out of full-attention leaves and back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from thunderloom.engine.split.cache_layout import CacheLayout, copy_leaf

# Metal allows about 500,000 buffers, so arrays of one shape are stacked. But a stack is copied
# whole on its way in and out, so a taller one takes more memory in passing.
_STACK_HEIGHT = 16

_Stack = tuple[tuple[int, str], ...]  # each row's leaf, and "keys" or "values"


@dataclass(frozen=True)
class Block:
    tokens: int
    stacks: tuple[_Stack, ...]
    arrays: tuple[mx.array, ...]  # one for each stack


def copy_blocks(leaves: Sequence[Any], plain: Sequence[int], spans: Sequence[range]) -> list[Block]:
    """Copy out a block for each span. The spans must be contiguous."""
    start, stop = spans[0].start, spans[-1].stop
    stacks = tuple(_stacks(leaves, plain))
    cuts = [span.start - start for span in spans[1:]]
    columns: list[list[mx.array]] = []
    for stack in stacks:
        sources = [getattr(leaves[at], name) for at, name in stack]
        rows = [source[..., start:stop, :] for source in sources]
        if columns:  # one stack at a time
            rows[0] = mx.depends(rows[0], columns[-1])
        whole = mx.concatenate(rows)
        pieces = [mx.contiguous(piece) for piece in mx.split(whole, cuts, axis=2)]
        columns.append(pieces)
        # Left to itself MLX copies last, and keeps every layer's old buffer until then.
        for (at, name), source in zip(stack, sources, strict=True):
            setattr(leaves[at], name, mx.depends(source, pieces))
    return [
        Block(len(span), stacks, tuple(pieces[index] for pieces in columns))
        for index, span in enumerate(spans)
    ]


def fill_from_blocks(leaves: Sequence[Any], blocks: Sequence[Block], length: int) -> None:
    """Give empty leaves the first `length` tokens of these blocks."""
    for index, stack in enumerate(blocks[0].stacks):
        whole = mx.concatenate([block.arrays[index] for block in blocks], axis=2)
        for row, (at, name) in enumerate(stack):
            setattr(leaves[at], name, whole[row : row + 1, :, :length])
            leaves[at].offset = length


def leaves_of_block(block: Block, layout: CacheLayout) -> dict[int, Any]:
    """Return leaves, by position, from which `copy_blocks` would make the same block again."""
    leaves = {at: copy_leaf(layout.templates[at]) for at in layout.full_attention_leaves}
    for stack, array in zip(block.stacks, block.arrays, strict=True):
        for row, (at, name) in enumerate(stack):
            setattr(leaves[at], name, array[row : row + 1])
    return leaves


def _stacks(leaves: Sequence[Any], plain: Sequence[int]) -> Iterator[_Stack]:
    alike = defaultdict(list)
    for at in plain:
        for name in ("keys", "values"):
            if (array := getattr(leaves[at], name)) is not None:
                alike[array.shape[1], array.shape[3], array.dtype].append((at, name))
    for rows in alike.values():
        for first in range(0, len(rows), _STACK_HEIGHT):
            yield tuple(rows[first : first + _STACK_HEIGHT])

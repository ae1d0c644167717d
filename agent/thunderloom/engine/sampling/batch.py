"""Samples all of a step's rows together, to be evaluated with its forward pass."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import mlx.core as mx

from thunderloom.engine.sampling.sampled_tokens import (
    SampledToken,
    pack_logprobs,
    unpack_sampled,
    values_of,
)
from thunderloom.engine.sampling.sampler import Draw, sample_tokens

Place = tuple[int, int]  # a row and a column of the logits


class Wanted(NamedTuple):
    draw: Draw
    processed: mx.array | None = None  # its logits, if they were changed
    logprobs: int | None = None


class SampledBatch:
    def __init__(self, logits: mx.array, wanted: Mapping[Place, Wanted]) -> None:
        """`logits` has rows and columns, and `wanted` is in their order."""
        rows, columns, width = logits.shape
        self._indices = {place: index for index, place in enumerate(wanted)}
        if any(each.processed is not None for each in wanted.values()):
            scores = mx.concatenate(
                [
                    row_of(logits, place) if each.processed is None else each.processed
                    for place, each in wanted.items()
                ]
            )
        elif len(wanted) < rows * columns:
            flat = [row * columns + column for row, column in wanted]
            scores = logits.reshape(-1, width)[mx.array(flat)]
        else:
            scores = logits.reshape(-1, width)
        self.tokens, self._has_nan = sample_tokens(scores, [each.draw for each in wanted.values()])
        self._logprobs = {
            index: pack_logprobs(row_of(logits, place), self.tokens[index : index + 1], count)
            for index, (place, (_, _, count)) in enumerate(wanted.items())
            if count is not None
        }

    @property
    def arrays(self) -> list[object]:
        return [self.tokens, self._has_nan, *self._logprobs.values()]

    def __contains__(self, place: Place) -> bool:
        return place in self._indices

    def __getitem__(self, place: Place) -> SampledToken:
        index = self._indices[place]
        token, has_nan = self._values[index]
        return unpack_sampled([token], has_nan, self._logprobs.get(index, ()))[0]

    @cached_property
    def _values(self) -> list[tuple[int, bool]]:
        return list(zip(values_of(self.tokens), values_of(self._has_nan), strict=True))


def row_of(logits: mx.array, place: Place) -> mx.array:
    row, column = place
    return logits[row : row + 1, column]

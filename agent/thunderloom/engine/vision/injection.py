"""Gives a text model's layers a step's pictures. With no pictures, each hook only passes a call on.

Features replace embeddings in every family. Qwen3-VL also adds them after its first layers, Qwen
numbers a picture's tokens along three axes, and Gemma lets them attend to each other both ways.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import mlx.core as mx
import numpy as np
from mlx_lm.models.base import create_causal_mask

from thunderloom.domain.model import VisionSpec
from thunderloom.engine.intercept import intercept
from thunderloom.engine.loop.frame import Tensor
from thunderloom.engine.loop.step import Step, StepPictures
from thunderloom.engine.placeholder import to_array
from thunderloom.engine.vision.spans import rotary_positions, text_shift

_Call = Callable[..., Any]


class _Inputs:
    """One step's arrays, each built when it is first needed and then shared by the layers."""

    def __init__(self, step: Step, pictures: StepPictures, lengths: Sequence[int]) -> None:
        self.pictures, self.lengths, self.width = pictures, lengths, len(step.tokens[0])
        self._data = step.features
        self.mapped: mx.array | None = None  # the latest result of `positions_at`

    @cached_property
    def features(self) -> mx.array:
        """By level and column, with zeros for text."""
        packed = to_array(Tensor(self.pictures.dtype, self.pictures.shape, self._data))
        rows = mx.array(np.maximum(np.cumsum(self._run_numbers > 0) - 1, 0))
        return mx.where(self.is_picture, packed[:, rows], 0)

    @cached_property
    def is_picture(self) -> mx.array:
        return mx.array(self._run_numbers > 0)[:, None]

    @cached_property
    def looks_ahead(self) -> mx.array:
        """By query and key of this step: whether the key is later in the query's own picture."""
        numbers = self._run_numbers
        return mx.array(np.triu((numbers[:, None] == numbers) & (numbers > 0)))

    @cached_property
    def text_offsets(self) -> mx.array | int:
        pairs = zip(self.pictures.grids, self.lengths, strict=True)
        offsets = [length + text_shift(grids, length) for grids, length in pairs]
        return mx.array(offsets) if offsets[1:] else offsets[0]

    @cached_property
    def positions(self) -> mx.array:
        """By axis, row and place in the sequence."""
        length = max(self.lengths) + self.width
        return mx.array(np.stack([rotary_positions(g, length) for g in self.pictures.grids], 1))

    def positions_at(self, places: mx.array) -> mx.array:
        """mlx-vlm's rotary methods call one another, and places must be mapped only once."""
        if places is not self.mapped:
            _, rows, length = self.positions.shape
            inside = mx.clip(places, 0, length - 1)  # padding is before the start
            inside = mx.broadcast_to(inside, (3, rows, places.shape[-1]))
            self.mapped = mx.take_along_axis(self.positions, inside, axis=2)
        assert self.mapped is not None
        return self.mapped

    @cached_property
    def _run_numbers(self) -> Any:
        numbers = np.zeros(self.width, np.int32)
        for number, (start, stop) in enumerate(self.pictures.runs, 1):
            numbers[start:stop] = number
        return numbers


class PictureInjector:
    def __init__(self, model: Any, layers: range, vision: VisionSpec) -> None:
        """Make it after any sharding, so that its hooks see whole vectors."""
        self._inputs: _Inputs | None = None
        self._sections = vision.rotary_sections
        named = {path.rpartition(".")[2]: module for path, module in model.named_modules()}
        intercept(named["embed_tokens"], self._embed)
        for index, layer in enumerate(model.layers):
            if index in layers and 0 < index <= vision.deepstack_layers:
                intercept(layer, partial(self._add_deepstack, index))
            if index in layers and vision.is_two_way:
                intercept(layer, self._attend_both_ways)
            if self._sections and "self_attn" in layer:
                self._hook_rotary(layer.self_attn)

    def prepare(self, step: Step, lengths: Sequence[int]) -> None:
        """Call before each forward pass, with each row's length so far."""
        self._inputs = _Inputs(step, step.pictures, lengths) if step.pictures else None

    def _hook_rotary(self, attention: Any) -> None:
        if hasattr(attention, "rotary_emb"):
            intercept(attention.rotary_emb, partial(self._map_places, 1))
            intercept(attention.rotary_emb, partial(self._map_places, 2), "apply_rotary")
        else:
            intercept(attention.rope, partial(self._rotate, attention.rope))

    def _embed(self, embed: _Call, tokens: mx.array) -> Any:
        vectors, inputs = embed(tokens), self._inputs
        if inputs and inputs.pictures.runs:
            return mx.where(inputs.is_picture, inputs.features[0].astype(vectors.dtype), vectors)
        return vectors

    def _add_deepstack(
        self, index: int, layer: _Call, x: mx.array, /, *args: Any, **more: Any
    ) -> Any:
        """Added as the next layer begins, since a stage ends within its last layer's call."""
        if (inputs := self._inputs) and inputs.pictures.runs:
            x = x + inputs.features[index].astype(x.dtype)
        return layer(x, *args, **more)

    def _attend_both_ways(
        self, layer: _Call, x: mx.array, mask: Any = None, /, *args: Any, **more: Any
    ) -> Any:
        if (inputs := self._inputs) and inputs.pictures.runs and inputs.width > 1:
            if not isinstance(mask, mx.array):
                mask = create_causal_mask(inputs.width, inputs.lengths[0])
            earlier = mask.shape[-1] - inputs.width
            mask = mask | mx.pad(inputs.looks_ahead, [(0, 0), (earlier, 0)])
        return layer(x, mask, *args, **more)

    def _rotate(self, rope: Any, turn: _Call, x: mx.array, offset: Any = 0) -> Any:
        """The model's own module turns each token once for each axis, so its scaling is kept."""
        inputs = self._inputs
        if not (inputs and inputs.pictures.grids):
            return turn(x, offset=offset)
        if not inputs.pictures.runs:
            return turn(x, offset=inputs.text_offsets)
        as_rows = mx.contiguous(x.transpose(2, 1, 0, 3))
        time, row, column = (
            turn(as_rows, offset=axis[0, -inputs.width :]) for axis in inputs.positions
        )
        axes = mx.array(_axes(self._sections, rope.dims, x.shape[-1]))
        return mx.where(axes == 1, row, mx.where(axes == 2, column, time)).transpose(2, 1, 0, 3)

    def _map_places(self, at: int, call: _Call, /, *args: Any, **more: Any) -> Any:
        """mlx-vlm's layers take three axes already, and are told each token's plain place."""
        if (inputs := self._inputs) and inputs.pictures.grids:
            args = *args[:at], inputs.positions_at(args[at]), *args[at + 1 :]
        return call(*args, **more)


def _axes(sections: Sequence[int], dims: int, head_size: int) -> list[int]:
    """The axis that turns each channel. They take turns until the rows' and columns' are used."""
    pairs = [pair % 3 if pair < 3 * sections[pair % 3] else 0 for pair in range(dims // 2)]
    return pairs + pairs + [0] * (head_size - dims)

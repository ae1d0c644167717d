"""A model shard: a model cut down to a range of its layers.

The model's own forward pass runs on every stage. Layers before the range return at once, the last
of them with what the previous stage sent, and the pass is abandoned when the range ends. MLX is
lazy, so an embedding or a head that the range does not need is never read from disk.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

from thunderloom.engine.intercept import intercept
from thunderloom.engine.split.cache_layout import CacheLayout
from thunderloom.engine.split.layer_output import LayerOutput, filled, is_float
from thunderloom.engine.split.recording import Recording, RecurrentCall
from thunderloom.engine.split.stage_cache import StageCache
from thunderloom.engine.split.trace import recurrent_modules, trace_layers


class _LeftRangeError(Exception):
    """Ends the forward pass after the last own layer."""

    def __init__(self, arrays: list[mx.array]) -> None:
        self.arrays = arrays


class ModelShard:
    def __init__(self, model: Any, layers: range) -> None:
        """Takes over `model`, whose weights should still be lazy, and reads none of them.

        The range must start and end at cuts that `splitting_of` allows.
        """
        count = len(model.layers)
        if not 0 <= layers.start < layers.stop <= count:
            raise ValueError(f"a model of {count} layers has no {layers}")
        self.model, self.layers = model, layers
        self.own_layers = model.layers[layers.start : layers.stop]
        self._received: Sequence[mx.array] = ()
        self._foreign_slots: set[int] = set()
        self._recording: Recording | None = None
        recurrent = recurrent_modules(model)
        # Whether rejected drafts can be taken back out of a batch, or out of recurrent state.
        self.retracts = recurrent is not None
        for module in recurrent or ():
            intercept(module, self._record)
        if len(layers) < count:
            self._cut(layers)
        self.layout = CacheLayout(model, self._foreign_slots)
        # A sequence can be rewound while it is shorter than this. Recurrent state never can.
        self.rewind_limit = self.layout.rewind_limit

    def new_cache(self) -> StageCache:
        return StageCache(self.layout, self.layout.new_leaves())

    def forward(
        self, tokens: mx.array, received: Sequence[mx.array], cache: StageCache
    ) -> list[mx.array]:
        """Return the next stage's inputs, lazily. The last stage returns the logits alone."""
        self._received, self._recording = received, cache.recording
        cache.prepare_for(tokens.shape[1])
        try:
            outputs = [self.model(tokens, cache=cache.slots)]
        except _LeftRangeError as left:
            outputs = left.arrays
        finally:
            self._received, self._recording = (), None
        cache.advance(*tokens.shape)
        return outputs

    def _cut(self, layers: range) -> None:
        traces = trace_layers(self.model)
        for index, (layer, found) in enumerate(zip(self.model.layers, traces, strict=True)):
            if index not in layers:
                layer.apply(partial(filled, mx.nan))
                self._foreign_slots |= found.slots
            if index < layers.start - 1:
                intercept(layer, partial(_skip, found.layer_output))
            elif index == layers.start - 1:
                intercept(layer, partial(self._enter, found.layer_output))
        if layers.stop < len(traces):
            intercept(self.own_layers[-1], partial(_leave, traces[layers.stop - 1].layer_output))

    def _record(self, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if self._recording:
            self._recording.calls.append(RecurrentCall(call, args, kwargs))
        return call(*args, **kwargs)

    def _enter(self, layer_output: LayerOutput, /, *args: Any, **kwargs: Any) -> Any:
        return layer_output.unpack(self._received, widen=self._computes_in_float32)

    @cached_property
    def _computes_in_float32(self) -> bool:
        """Computed at the first step, since the layers may be cast after the shard is made."""
        weights = dict(tree_flatten([layer.parameters() for layer in self.own_layers]))
        return all(weight.dtype == mx.float32 for weight in weights.values() if is_float(weight))


def _skip(layer_output: LayerOutput, /, *args: Any, **kwargs: Any) -> Any:
    return layer_output.template


def _leave(
    layer_output: LayerOutput, layer: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> Any:
    raise _LeftRangeError(layer_output.pack(layer(*args, **kwargs)))

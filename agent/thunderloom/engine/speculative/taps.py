"""Taps: the hidden states that a drafter reads, taken from a stage's forward pass.

A layer's output is tapped where the next layer takes it, so one at a cut crosses no link twice.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.domain.model import DrafterSpec
from thunderloom.engine.intercept import intercept
from thunderloom.engine.split.model_shard import ModelShard

EMBEDDING, OUTPUT_HEAD = ("embed_tokens",), ("lm_head", "head")

# These heads read every stream of the hyper-connections, before the module that mixes them.
_STREAM_MIXERS = {"qwen4_exp": "hyper_connection_mixer", "deepseek_v4": "hc_head"}


class Taps:
    def __init__(self, model_shard: ModelShard, drafter: DrafterSpec) -> None:
        model, layers = model_shard.model, model_shard.layers
        count = len(model.layers)
        self.received = sum(layer + 1 < layers.start for layer in drafter.taps)
        self._arrays: dict[int, mx.array] = {}  # by layer
        for layer in drafter.taps:
            if layer + 1 in layers:
                intercept(model.layers[layer + 1], partial(self._input, layer))
            elif layer + 1 == count == layers.stop:
                intercept(outer_module(model, "norm"), partial(self._input, layer))
        if drafter.kind == "mtp" and layers.stop == count:
            mixer = _STREAM_MIXERS.get(drafter.family)
            intercept(
                outer_module(model, mixer or "norm"),
                partial(self._input if mixer else self._output, count),
            )

    def take(self) -> list[mx.array]:
        """Those of the last forward pass, lazily, in the order of the layers."""
        arrays, self._arrays = self._arrays, {}
        return list(arrays.values())

    def _input(
        self, layer: int, call: Callable[..., Any], x: mx.array, /, *args: Any, **kwargs: Any
    ) -> Any:
        self._arrays.setdefault(layer, x)  # a module may call itself again, for each token
        return call(x, *args, **kwargs)

    def _output(self, layer: int, call: Callable[..., mx.array], x: mx.array) -> mx.array:
        self._arrays[layer] = call(x)
        return self._arrays[layer]


def outer_module(model: Any, *names: str) -> Any:
    """The module outside the layers that has one of these names, or None."""
    named = (
        (path.rpartition(".")[2], module)
        for path, module in model.named_modules()
        if "layers." not in path
    )
    return next((module for name, module in named if name in names), None)

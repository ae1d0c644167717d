"""A few of a model's layers, filled with noise, that represent all the others of their kind."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

import mlx.core as mx
from mlx.utils import tree_flatten
from mlx_lm.models.cache import make_prompt_cache

from thunderloom.domain.model import ModelSpec
from thunderloom.engine.intercept import intercept, restore
from thunderloom.engine.profiling.components import component_at
from thunderloom.engine.profiling.dummy_weights import noise
from thunderloom.engine.profiling.recorder import Recorder
from thunderloom.engine.profiling.trimming import (
    Trim,
    is_lookup_table,
    is_projection,
    trim,
    trim_table,
)
from thunderloom.engine.split.layer_output import filled, map_arrays

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class SampledLayer:
    """One layer, trimmed. Its weights are made when they are first used."""

    def __init__(self, index: int, layer: Any, max_weights: int, is_latent: bool) -> None:
        self.index = index
        self.layer = layer
        self.recorder = Recorder(layer, is_latent)
        self.trims: list[Trim] = []
        for path, module in layer.named_modules():
            if is_projection(module):
                self.trims.append(kept := trim(module, max_weights))
                self.recorder.watch(module, path, kept.scale)
                kept.install(module)
            elif is_lookup_table(module):
                trim_table(module)
            elif _is_router(path, module):
                self.recorder.watch(module, path, 1)
        self.bytes = sum(weight.nbytes for weight in _weights(layer).values())

    def fill(self) -> None:
        self.layer.apply(noise)
        mx.eval(self.layer.parameters())


@dataclass(frozen=True)
class LayerKind:
    """Layers with the same weights and cache."""

    count: int
    window: int | None
    samples: list[SampledLayer]


def layer_kinds(
    model: Any, spec: ModelSpec, max_weights: int, sample_bytes: int
) -> list[LayerKind]:
    """Together the samples outgrow the processor's caches, unless the model itself does not."""
    alike: defaultdict[Hashable, list[int]] = defaultdict(list)
    windows = [layer.cache_window for layer in spec.layers]
    for index, layer in enumerate(model.layers):
        shapes = tuple((name, array.shape) for name, array in _weights(layer).items())
        alike[windows[index % len(windows)], shapes].append(index)
    kinds = []
    for indices in alike.values():
        samples: list[SampledLayer] = []
        for index in indices:
            if sum(s.bytes for s in samples) < sample_bytes * len(indices) / len(model.layers):
                layer = model.layers[index]
                samples.append(SampledLayer(index, layer, max_weights, spec.attention.shared_cache))
        kinds.append(LayerKind(len(indices), windows[indices[0] % len(windows)], samples))
    return kinds


def capture_arguments(model: Any, cached_tokens: int, tokens: int) -> dict[int, Arguments]:
    """Return each layer's arguments in such a step, with masks and caches, as dummy arrays."""
    taken: dict[int, Arguments] = {}

    def note(index: int, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        args = args or (kwargs.pop(next(iter(kwargs))),)  # the hidden state, if it came by name
        taken[index] = map_arguments(partial(filled, 0), (args, kwargs))
        return forward(*args, **kwargs)

    cache, layers = make_prompt_cache(model), list(model.layers)
    # Some models start evaluating in mid-pass, which would fill every untrimmed layer.
    with patch.object(mx, "async_eval", lambda *_: None):
        for earlier in _earlier_steps(cached_tokens, tokens):
            model(mx.zeros((1, earlier), mx.int32), cache=cache)
        for index, layer in enumerate(layers):
            intercept(layer, partial(note, index))
        model(mx.zeros((1, tokens), mx.int32), cache=cache)
    for layer in layers:
        restore(layer)
    return taken


def map_arguments(change: Callable[[mx.array], mx.array], arguments: Arguments) -> Arguments:
    args, kwargs = arguments
    return map_arrays(change, args), {name: map_arrays(change, v) for name, v in kwargs.items()}


def _weights(layer: Any) -> dict[str, mx.array]:
    return dict(tree_flatten(layer.parameters()))


def _earlier_steps(cached_tokens: int, tokens: int) -> list[int]:
    """A decode step follows another, which has cut each sliding window down to its size."""
    steps = [cached_tokens - 1, 1] if tokens == 1 else [cached_tokens]
    return [step for step in steps if step > 0]


def _is_router(path: str, module: Any) -> bool:
    """Whether this is a router that holds its matrix directly, and not in a projection."""
    is_matrix = "weight" in module and module.weight.ndim == 2
    return is_matrix and component_at(path, attends=False) == "experts"

"""Traces one token through a model, to learn each layer's cache slots and outputs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx_lm.models.cache import make_prompt_cache

from thunderloom.engine.intercept import intercept, restore
from thunderloom.engine.split.cache_kinds import Kind, kind_of, leaves_of
from thunderloom.engine.split.layer_output import (
    LayerOutput,
    arrays_in,
    filled,
    is_float,
    map_arrays,
)


@dataclass(frozen=True)
class LayerTrace:
    slots: frozenset[int]  # positions in the model's cache list
    layer_output: LayerOutput


@dataclass(frozen=True)
class _Call:
    index: int
    arguments: list[Any]
    # Listed at the time, since later layers change the objects that hold them.
    taken: list[mx.array]
    returned: list[mx.array]
    template: Any


def trace_layers(model: Any) -> list[LayerTrace]:
    """Reads no weight, and leaves the model as it was."""
    cache = make_prompt_cache(model)
    calls = _trace_calls(model, cache)
    if [call.index for call in calls] != list(range(len(model.layers))):
        raise ValueError("a model can be split only if it calls each layer once, in order")
    slot_of = {id(entry): slot for slot, entry in enumerate(cache)}
    traces = []
    for call, taken_next in zip(calls, [call.taken for call in calls[1:]] + [[]], strict=True):
        slots = frozenset(slot_of[key] for key in map(id, call.arguments) if key in slot_of)
        wanted = set(map(id, taken_next))
        is_sent = tuple(id(array) in wanted for array in call.returned)
        traces.append(LayerTrace(slots, LayerOutput(call.template, is_sent)))
    return traces


def recurrent_modules(model: Any) -> list[Any] | None:
    """The module that advances each recurrent cache, which is one of its layer's children.

    None if there is not exactly one, or if a cache is of a kind that cannot be shortened.
    """
    cache = make_prompt_cache(model)
    leaves = list(leaves_of(cache))
    if any(kind_of(leaf) not in (Kind.FULL, Kind.WINDOW, Kind.RECURRENT) for leaf in leaves):
        return None
    takers: dict[int, list[Any]] = {id(x): [] for x in leaves if kind_of(x) is Kind.RECURRENT}
    if not takers:
        return []

    def record(child: Any, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        taken = [key for key in map(id, [*args, *kwargs.values()]) if key in takers]
        is_usual = len(taken) == 1 and bool(args) and isinstance(args[0], mx.array)
        for key in taken:
            takers[key].append(child if is_usual else None)
        return call(*args, **kwargs)

    children = {id(c): c for layer in model.layers for c in layer.values() if isinstance(c, Module)}
    for child in children.values():
        intercept(child, partial(record, child))
    try:
        with _without_weights(model):
            model(mx.zeros((1, 1), mx.int32), cache=cache)
    finally:
        for child in children.values():
            restore(child)
    modules = [found[0] for found in takers.values() if len(found) == 1 and found[0] is not None]
    return modules if len(modules) == len(takers) else None


def _trace_calls(model: Any, cache: list[Any]) -> list[_Call]:
    calls: list[_Call] = []

    def record(index: int, layer: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        arguments = [*args, *kwargs.values()]
        taken = list(arrays_in(arguments))
        result = layer(*args, **kwargs)
        template = map_arrays(partial(filled, mx.nan), result)
        calls.append(_Call(index, arguments, taken, list(arrays_in(result)), template))
        return result

    layers = list(model.layers)
    for index, layer in enumerate(layers):
        intercept(layer, partial(record, index))
    try:
        with _without_weights(model):
            model(mx.zeros((1, 1), mx.int32), cache=cache)
        return calls.copy()
    finally:
        calls.clear()  # `record` outlives this call, until the garbage collector finds it
        for layer in layers:
            restore(layer)


@contextmanager
def _without_weights(model: Any) -> Iterator[None]:
    """Replace the weights with constants, and restore every module's attributes afterwards.

    Laziness is not enough: dbrx evaluates its router in mid-pass, and kimi_k3 keeps products of its
    weights and a function compiled over them.
    """
    weights = model.parameters()
    before = [(module, dict(module), dict(vars(module))) for module in model.modules()]
    model.apply(_stand_in)
    try:
        yield
    finally:
        model.update(weights)
        for module, children, attributes in before:
            for held, saved in ((module, children), (vars(module), attributes)):
                held.clear()
                dict.update(held, saved)  # a module's own `update` sets only parameters


def _stand_in(weight: mx.array) -> mx.array:
    """Integers are 1, since qwen4_exp divides by the sizes of its hash tables."""
    return mx.broadcast_to(mx.array(0 if is_float(weight) else 1, weight.dtype), weight.shape)

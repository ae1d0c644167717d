"""Records the calls that a layer makes, so that each can be replayed alone."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unittest.mock import patch

import mlx.core as mx
import mlx.nn as nn

from thunderloom.domain.profile import Component
from thunderloom.engine.intercept import intercept
from thunderloom.engine.profiling.components import ACTIVATION, component_at

_KERNELS: dict[str, Component] = {
    "rms_norm": "rms_norm",
    "layer_norm": "layer_norm",
    "rope": "rope",
    "scaled_dot_product_attention": "attention",
}


@dataclass(frozen=True)
class Call:
    component: Component
    run: partial[Any]
    scale: float = 1.0  # the real model's work over this call's
    path: str | None = None  # of a module, within its layer


class Recorder:
    def __init__(self, layer: Any, is_latent: bool) -> None:
        """`is_latent`: MLA splits off the part of each head that it rotates."""
        self._layer = layer
        self._is_latent = is_latent
        self._calls: list[Call] | None = None  # None while not recording

    def watch(self, module: Any, path: str, scale: float) -> None:
        def note(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return self._note(Call("other", partial(forward, *args, **kwargs), scale, path))

        intercept(module, note)

    def record(self, run: Callable[[], Any]) -> tuple[Any, list[Call]]:
        """The layer must have run before, or calls within its compiled functions would be noted."""
        calls: list[Call] = []
        self._calls = calls
        with self._watching_functions():
            result = run()
        self._calls = None
        attends = any(call.component in ("attention", "rope") for call in calls)
        return result, [self._named(call, attends) for call in calls]

    def _note(self, call: Call) -> Any:
        """Nested calls count as part of this one."""
        calls, self._calls = self._calls, None
        try:
            return call.run()
        finally:
            self._calls = calls
            if calls is not None:
                calls.append(call)

    def _named(self, call: Call, attends: bool) -> Call:
        if call.path is not None:
            return replace(call, component=component_at(call.path, attends))
        if call.component == "rope":
            x, *rest = call.run.args
            rotated = rest[0] if rest else call.run.keywords["dims"]
            if self._is_latent or rotated < x.shape[-1]:
                return replace(call, component="partial_rope")
        return call

    @contextmanager
    def _watching_functions(self) -> Iterator[None]:
        def noting(component: Component, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._note(Call(component, partial(function, *args, **kwargs)))

        watched = [(mx.fast, name, component) for name, component in _KERNELS.items()]
        homes = {nn, *(sys.modules[_home_of(module)] for module in self._layer.modules())}
        for home in homes:
            for name, value in vars(home).items():
                if ACTIVATION.search(name) and callable(value) and not isinstance(value, type):
                    watched.append((home, name, "activation"))
        with ExitStack() as stack:
            for home, name, component in watched:
                wrapper = partial(noting, component, getattr(home, name))
                stack.enter_context(patch.object(home, name, wrapper))
            yield


def _home_of(module: Any) -> str:
    """Return the Python module that defines its class, ignoring any `intercept`."""
    homes = (kind.__module__ for kind in type(module).__mro__)
    return next(home for home in homes if home.startswith("mlx"))

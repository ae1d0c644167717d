"""Wraps the calls to one module instance, which keeps its attributes and its place in the model."""

from collections.abc import Callable
from functools import partial
from typing import Any


def intercept(module: Any, handler: Callable[..., Any], method: str = "__call__") -> None:
    """Route calls through `handler(original, *args, **kwargs)`.

    The module gets a subclass of its own, so nothing needs to know which list or attribute
    holds it, and mlx-lm's classes stay as they are.
    """
    base = type(module)
    original = getattr(base, method)

    def intercepted(self: Any, *args: Any, **kwargs: Any) -> Any:
        return handler(partial(original, self), *args, **kwargs)

    module.__class__ = type(base.__name__, (base,), {method: intercepted})


def restore(module: Any) -> None:
    """Undo the latest `intercept`."""
    module.__class__ = type(module).__base__

"""GLM-5-Next: linear attention, and sparse latent attention over pooled index keys."""

from collections.abc import Callable
from typing import Any

from thunderloom.engine.intercept import intercept


def drop_projected_cache(model: Any) -> None:
    """A layer's last cache keeps every head's keys and values, 64 times the size of the latent.

    It only speeds up a prefill from the first token, and then falls behind the other caches. The
    layer does without it, as it does past 32,768 tokens.
    """

    def make_cache(original: Callable[[], list[Any]]) -> list[Any]:
        pairs = zip(model.layers, original(), strict=True)
        return [
            cache if layer.is_linear else _LatentCaches(*cache.caches[:-1])
            for layer, cache in pairs
        ]

    intercept(model, make_cache, "make_cache")


class _LatentCaches:
    def __init__(self, *caches: Any) -> None:
        self.caches = caches

    def __getitem__(self, at: int) -> Any:
        return (*self.caches, None)[at]

"""Sliding windows that mlx-lm leaves out, as of Mistral, Gemma 2 and Phi-3.

These models make one mask for all their layers. Here each layer makes its own, from its own cache.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mlx.core as mx
from mlx_lm.models.base import create_attention_mask
from mlx_lm.models.cache import KVCache, RotatingKVCache

from thunderloom.engine.intercept import intercept
from thunderloom.models.spec.config import ModelConfig
from thunderloom.models.spec.sliding_windows import omitted_window


def apply_windows(model: Any, config: ModelConfig) -> None:
    windows = [omitted_window(config.dims, layer) for layer in range(len(model.layers))]
    if not any(windows):
        return
    model.make_cache = partial(_make_cache, windows)
    needs_array = config.architecture == "gemma2"  # it caps its scores, without the fused kernel
    for layer, window in zip(model.layers, windows, strict=True):
        intercept(layer, partial(_with_own_mask, window, needs_array))


def _make_cache(windows: Sequence[int | None]) -> list[Any]:
    return [RotatingKVCache(window) if window else KVCache() for window in windows]


def _with_own_mask(
    window: int | None,
    needs_array: bool,
    layer: Callable[..., Any],
    x: mx.array,
    mask: object = None,
    cache: Any = None,
) -> Any:
    return layer(x, create_attention_mask(x, cache, window, return_array=needs_array), cache)

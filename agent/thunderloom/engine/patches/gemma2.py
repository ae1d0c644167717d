"""Lets Gemma 2's attention, which does not use MLX's fused kernel, run on a batch."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept


def mask_by_row(attention: Any) -> None:
    """Its scores have an axis for the KV heads, against which a mask's rows would be broadcast."""

    def attend(call: Callable[..., mx.array], x: mx.array, mask: Any, cache: Any) -> mx.array:
        has_rows = isinstance(mask, mx.array) and mask.ndim == 4
        return call(x, mask[:, None] if has_rows and attention.repeats > 1 else mask, cache)

    intercept(attention, attend)

"""Makes each of Muse Spark's layers stand alone, and its head read the norm's own output."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept


def keep_to_own_weights(layer: Any) -> None:
    """mlx-lm has a layer apply the next one's input norm, whose weight may be on another node."""
    intercept(layer, partial(_normalise_own_input, layer))


def feed_head_from_norm(model: Any) -> None:
    """mlx-lm casts the head's input to bfloat16, and then to the type of the head's weight.

    The first cast makes a float32 node's logits depend on its batch and its share. The second turns
    the input into integers if the head is quantised.
    """
    norm = model.model.language_model.norm
    latest: list[mx.array] = []

    def keep(call: Callable[..., mx.array], x: mx.array) -> mx.array:
        latest[:] = [call(x)]
        return latest[0]

    intercept(norm, keep)
    intercept(model.lm_head, lambda call, _: call(latest.pop().astype(norm.weight.dtype)))


def _normalise_own_input(
    layer: Any, call: Callable[..., Any], stream: mx.array, *, mask: Any, cache: Any, **_: Any
) -> Any:
    from mlx_lm.models import muse_spark

    norm = layer.input_layernorm
    normed = muse_spark.pre_norm(stream, norm, dtype=norm.weight.dtype)  # type: ignore[attr-defined]
    return call(stream, mask=mask, cache=cache, attn_input=normed, next_norm=None)

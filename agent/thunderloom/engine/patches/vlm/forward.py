"""A forward pass that depends only on its tokens and cache, and starts no evaluation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx


def run_statelessly(model: Any, tokens: mx.array, cache: list[Any]) -> mx.array:
    """Return the logits.

    Models with rotary positions for images keep the latest prompt's positions on themselves, and
    count from 0 if they have none. Steps of many sequences alternate here, and text has no offset.
    """
    if hasattr(model, "_rope_deltas"):
        model._position_ids, model._rope_deltas = None, mx.zeros((len(tokens), 1), mx.int32)
    with without_async_eval():
        logits: mx.array = model(tokens, cache=cache).logits
    return logits


@contextmanager
def without_async_eval() -> Iterator[None]:
    """Some layers evaluate a short step in mid-pass, when a stage's input is still a placeholder.

    The call is only a hint for scheduling. One thread of a worker uses MLX, so it can be replaced.
    """
    original = mx.async_eval
    mx.async_eval = lambda *_: None
    try:
        yield
    finally:
        mx.async_eval = original

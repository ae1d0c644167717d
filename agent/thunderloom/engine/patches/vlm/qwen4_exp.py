"""Qwen4, and the families that are built on its layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept

_HISTORY = 3  # the place of the last tokens in a linear layer's cache


def decode_through_layers(model: Any) -> None:
    """mlx-vlm decodes by a second forward pass, which never calls a layer and so cannot be cut."""
    model._batch_invariant_decode = None


def mask_padded_rows(model: Any) -> None:
    """Decoding a padded batch, attention drops its indexer's selection and reads every key."""
    for layer in model.layers:
        if not layer.is_linear:
            intercept(layer.self_attn, _attend)


def start_history_from_zeros(model: Any) -> None:
    """A new row of a batch has zeros for its state, but its n-grams must start from end tokens.

    So the cache holds each of the last tokens XORed with the end token.
    """
    for layer in model.layers:
        if "ple" in layer:
            embedding = layer.ple.ple_embedding
            intercept(embedding, partial(_embed_ngrams, embedding.eos_token_id))


def _embed_ngrams(
    end_token: int, embed: Callable[..., mx.array], tokens: mx.array, cache: Any
) -> mx.array:
    if cache[_HISTORY] is not None:
        cache[_HISTORY] = cache[_HISTORY] ^ end_token
    embeddings = embed(tokens, cache)
    cache[_HISTORY] = cache[_HISTORY] ^ end_token
    return embeddings


def _attend(
    attention: Callable[..., mx.array], x: mx.array, mask: Any, cache: Any, **more: Any
) -> mx.array:
    if isinstance(mask, str) and mask == "left_padded_decode":
        mask = cache.make_mask(1, return_array=True, window_size=None)
    return attention(x, mask=mask, cache=cache, **more)

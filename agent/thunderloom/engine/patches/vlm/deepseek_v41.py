"""DeepSeek V4.1 with its n-gram tables (engrams), which mlx-lm's module lacks."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept

_Handoff = dict[str, mx.array | None]  # what a layer leaves for later ones, within one step


def give_layers_their_own_state(model: Any) -> None:
    """mlx-vlm keeps one cache for all layers, and adds a layer's engram outside the layer.

    A stage would then hold other stages' caches and read their tables. Here each layer has a cache
    of the same class to itself, and looks up its own engram.
    """
    intercept(model, lambda original: [original()[0] for _ in model.layers], "make_cache")
    intercept(model, partial(_forward, model))
    for layer in model.layers:
        intercept(layer, partial(_run_layer, model, layer))


def keep_tables_plain(whole: Any) -> None:
    """mlx-vlm's own class for a quantised table evaluates in mid-pass. MLX's does not."""
    if hasattr(whole, "_install_engram_embeddings"):
        intercept(whole, lambda *_: None, "_install_engram_embeddings")


def read_token_map(model: Any, folder: Path) -> None:
    """N-grams are hashed over normalised tokens. Without their map, mlx-vlm skips the engrams."""
    if hasattr(model, "engram_hash"):
        model._engram_source = folder
        model._ensure_engram_hash()
        if model.engram_hash is None:
            raise ValueError("its n-gram tables need tokenizer.json or engram_token_map.json.")


def use_dummy_token_map(model: Any) -> None:
    """For a model without weights, which has no tokenizer either."""
    if hasattr(model, "engram_hash"):
        config = model.config
        tokens = [n % config.engram_compressed_vocab_size for n in range(config.vocab_size)]
        model.engram_hash = _library().NgramHashState(config, model.layout, token_map=tokens)


def _forward(model: Any, _: Any, tokens: mx.array, cache: list[Any]) -> SimpleNamespace:
    copies = model.config.hc_mult
    hidden = mx.repeat(model.embed_tokens(tokens)[:, :, None], copies, axis=2)
    mix = _library().make_identity_pre_mix(*tokens.shape, copies)
    handoffs: list[_Handoff] = [{} for _ in range(len(tokens))]
    for layer, own in zip(model.layers, cache, strict=True):
        hidden, mix = layer(hidden, mix, tokens, own, handoffs)
    return SimpleNamespace(logits=model.head(model.norm(model.layers[-1].hc_pre(hidden, mix))))


def _run_layer(
    model: Any,
    layer: Any,
    block: Callable[..., Any],
    hidden: mx.array,
    mix: mx.array,
    tokens: mx.array,
    cache: Any,
    handoffs: list[_Handoff],
) -> Any:
    if layer.engram is not None:
        hashes = cache.map(lambda row, ids: model.engram_hash(ids, row.offset, row), tokens)
        hidden = layer.engram(hidden, hashes[:, :, layer.engram.layer_hash_index])
    rows = list(zip(getattr(cache, "rows", [cache]), handoffs, strict=False))
    for row, handoff in rows:
        vars(row).update(handoff)
    result = block(hidden, mix, None, cache)
    for row, handoff in rows:
        handoff.update({name: getattr(row, name) for name in row.HANDOFF})
        row.reset_handoff()
        # These hold the entries a second time, so every saved state would too.
        row._compress_buffers[layer.layer_idx] = row._key_buffers[layer.layer_idx] = None
    cache.advance(tokens.shape[1])
    return result


def _library() -> Any:
    return sys.modules["mlx_vlm.models.deepseek_v41.language"]

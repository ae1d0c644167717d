"""Changes to mlx-vlm's embedding models."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
from mlx.nn.layers.activations import GELU

from thunderloom.domain.embedding import ATTENTION_ROWS
from thunderloom.domain.problem import ThunderloomError

_MODERNBERT_BASES = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
_attend = mx.fast.scaled_dot_product_attention


def use_exact_gelu(model: Any) -> None:
    """mlx-vlm's ModernBERT has the tanh approximation, and was trained with the exact function."""
    if model.model_type == "modernbert":
        for layer in model.layers:
            layer.mlp.act = GELU()


def with_rope_bases(config: dict[str, Any], name: str) -> dict[str, Any]:
    """transformers 5 saves the rotary bases and the layers' kinds where mlx-vlm does not look."""
    stated, config = config.get("rope_parameters") or {}, dict(config)
    if config["model_type"] == "qwen3" and stated:
        is_scaled = stated.get("rope_type", "default") != "default"
        config |= {
            "rope_theta": stated["rope_theta"],
            "rope_scaling": stated if is_scaled else None,
        }
    if config["model_type"] == "modernbert":
        bases = (kind for kind in _MODERNBERT_BASES if kind in stated)
        config |= {_MODERNBERT_BASES[kind]: stated[kind]["rope_theta"] for kind in bases}
        if kinds := config.get("layer_types"):
            full = [index for index, kind in enumerate(kinds) if kind == "full_attention"]
            period = full[1] if full[1:] else len(kinds)
            if full != list(range(0, len(kinds), period)):
                cause = f"{name}'s layer_types are irregular, which mlx-vlm cannot run."
                raise ThunderloomError.of("model", cause, "Choose another embedding model.")
            config["global_attn_every_n_layers"] = period
    return config


@contextmanager
def bounded_attention() -> Iterator[None]:
    """Where MLX has no fused kernel, the scores of one long text would take gigabytes."""
    mx.fast.scaled_dot_product_attention = _attend_in_parts  # type: ignore[assignment]
    try:
        yield
    finally:
        mx.fast.scaled_dot_product_attention = _attend


def _attend_in_parts(
    queries: mx.array, keys: mx.array, values: mx.array, *, mask: Any = None, **options: Any
) -> mx.array:
    if queries.shape[2] <= ATTENTION_ROWS:
        return _attend(queries, keys, values, mask=mask, **options)
    parts = []
    for start in range(0, queries.shape[2], ATTENTION_ROWS):
        rows = slice(start, start + ATTENTION_ROWS)
        seen = slice(rows.stop if isinstance(mask, str) else None)  # "causal"
        own = mask[..., rows, :] if isinstance(mask, mx.array) and mask.shape[-2] > 1 else mask
        parts.append(
            _attend(queries[:, :, rows], keys[:, :, seen], values[:, :, seen], mask=own, **options)
        )
        mx.eval(parts[-1])
    return mx.concatenate(parts, axis=2)

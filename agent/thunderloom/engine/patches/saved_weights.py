"""Tensors as transformers saves them, where mlx-lm's `sanitize` knows only the publisher's form."""

import re
from collections.abc import Callable

import mlx.core as mx

from thunderloom.models.spec.config import ModelConfig

Arrays = dict[str, mx.array]

_RENAMES = {  # patterns and their replacements
    "gpt2": {r"^transformer\.": ""},
    "kimi_k25": {
        r"^language_model\.model\.blocks\.": "language_model.model.layers.",
        r"^model\.(?=mm_projector\.)": "",
    },
    "kimi_linear": {r"block_sparse_moe\.(?=(gate|up|down)_proj\.)": "mlp."},
    "llama": {  # inside SmolVLM
        r"^language_model\.(?=lm_head\.)": "",
        r"^(model\.text_model|language_model)\.": "model.",
    },
    "muse_glimmer": {r"^model\.vision_": "vision_"},
    "olmo_hybrid": {
        r"\.attention_layer_norm\.": ".input_layernorm.",
        r"\.feedforward_layer_norm\.": ".post_attention_layernorm.",
    },
}


def in_library_form(weights: Arrays, config: ModelConfig) -> Arrays:
    """Lazy, and leaves tensors that are already in that form as they are."""
    for pattern, replacement in _RENAMES.get(config.architecture, {}).items():
        weights = {re.sub(pattern, replacement, name): array for name, array in weights.items()}
    convert = _CONVERSIONS.get(config.architecture)
    return convert(weights) if convert else weights


def _name_unquantised_experts(weights: Arrays) -> Arrays:
    """gpt-oss is published in MXFP4, but its fine-tunes hold plain, transposed experts."""
    plain = [
        name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))
    ]
    kept = {name: array for name, array in weights.items() if name not in plain}
    return kept | {f"{name}.weight": weights[name].swapaxes(-1, -2) for name in plain}


def _transpose_experts(weights: Arrays) -> Arrays:
    """Qwen3-VL is published with inputs before outputs, and transformers saves the reverse."""
    weights = dict(weights)
    for down in [name for name in weights if name.endswith("experts.down_proj")]:
        gate_up = down.replace("down_proj", "gate_up_proj")
        if weights[gate_up].shape[-1] != 2 * weights[down].shape[-2]:
            weights |= {name: weights[name].swapaxes(-1, -2) for name in (down, gate_up)}
    return weights


_CONVERSIONS: dict[str, Callable[[Arrays], Arrays]] = {
    "gpt_oss": _name_unquantised_experts,
    "qwen3_vl_moe": _transpose_experts,
}

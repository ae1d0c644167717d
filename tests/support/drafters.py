"""Tiny drafters with seeded weights, saved as their publishers save them."""

import json
import re
from importlib import import_module

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from tests.support.architectures.weights import _draw, tiny_model

_PACKAGE = "mlx_vlm.speculative.drafters"
LIBRARY_HEADS = {  # mlx-vlm's own, by the model's type
    "qwen3_5": ("qwen3_5_mtp", "Qwen3_5MTP"),
    "qwen3_5_moe": ("qwen3_5_mtp", "Qwen3_5MTP"),
    "glm_moe_dsa": ("glm_moe_dsa_mtp", "GlmMoeDsaMTP"),
    "qwen4_exp": ("qwen4_exp_mtp", "Qwen4ExpMTP"),
    "deepseek_v4": ("deepseek_v4_mtp", "DeepseekV4MTP"),
    "glm5_next": ("glm5_next_mtp", "Glm5NextMTP"),
}


def text_of(config):
    return config.get("text_config") or config


def save_library_head(folder, config):
    """A head in a folder of its own, as `mlx_vlm.split_mtp` writes it. Returns mlx-vlm's model."""
    package, name = LIBRARY_HEADS[config["model_type"]]
    own = {"model_type": package, "text_config": text_of(config)}
    settings = getattr(import_module(f"{_PACKAGE}.{package}.config"), f"{name}Config")
    model_class = getattr(import_module(f"{_PACKAGE}.{package}"), f"{name}DraftModel")
    return _save(folder, own, model_class(settings.from_dict(json.loads(json.dumps(own)))))


def save_dflash(folder, config, taps):
    text = text_of(config)
    own = {name: text[name] for name in ("hidden_size", "vocab_size")} | {
        "model_type": "qwen3",
        "num_hidden_layers": 2,
        "num_target_layers": text["num_hidden_layers"],
        "intermediate_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "head_dim": 16,
        "block_size": 8,
        "dflash_config": {"mask_token_id": 3, "target_layer_ids": taps},
    }
    settings = import_module(f"{_PACKAGE}.qwen3_dflash.config").DFlashConfig.from_dict(own)
    model_class = import_module(f"{_PACKAGE}.qwen3_dflash.dflash").DFlashDraftModel
    return _save(folder, own, model_class(settings))


def embed_head(folder, config):
    """Add a head to a saved model, in a file of its own and under its maker's names."""
    text, random = text_of(config), np.random.default_rng(1)
    count, size = text["num_hidden_layers"], text["hidden_size"]
    is_qwen = config["model_type"].startswith("qwen")
    layers = tiny_model(config).layers
    like = next(layer for layer in reversed(layers) if "self_attn" in layer)
    prefix = "mtp.layers.0." if is_qwen else f"model.layers.{count}."
    shapes = {prefix + name: old for name, old in tree_flatten(like.parameters())}
    norms = ("enorm", "hnorm", "shared_head.norm")
    fusion = f"{prefix}eh_proj.weight"
    if is_qwen:
        norms = ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm")
        prefix, fusion = "mtp.", "mtp.fc.weight"
    shapes |= {f"{prefix}{norm}.weight": mx.zeros(size) for norm in norms}
    shapes[fusion] = mx.zeros((size, 2 * size))
    weights = {name: _draw(random, name, old, mx.float32) for name, old in shapes.items()}
    mx.save_safetensors(str(folder / "model-head.safetensors"), weights)
    return {re.sub(r"^(mtp|model\.layers\.\d+)\.", "", name): w for name, w in weights.items()}


def _save(folder, config, model):
    random = np.random.default_rng(1)
    parameters = tree_flatten(model.parameters())
    weights = {name: _draw(random, name, old, mx.float32) for name, old in parameters}
    model.load_weights(list(weights.items()))
    folder.mkdir(parents=True)
    mx.save_safetensors(str(folder / "model.safetensors"), weights, {"format": "mlx"})
    (folder / "config.json").write_text(json.dumps(config))
    return model

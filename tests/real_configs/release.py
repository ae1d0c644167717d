"""Writes seeded weights for a config, in the number format of its release."""

import json

import mlx.core as mx
from mlx.utils import tree_flatten

from tests.real_configs.shrink import END_TOKEN
from tests.support.architectures.weights import tiny_model
from tests.support.number_formats import save_in_format, save_tensors
from tests.support.tokenizer_files import write_tokenizer
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.spec.config import read_config

_MODELOPT_FP8 = {"quantization_config": {"quant_algo": "FP8"}}
# These releases fuse their experts in ways of their own, so they are written as MLX converts them.
_FUSED_EXPERTS = ("minimax_m3", "qwen3_5_moe", "qwen3_vl_moe")


def format_of(name, config):
    """NVIDIA's older releases state their format only in another file, and so in their name."""
    stated = _quantization_config(config)
    if "NVFP4" in name or "NVFP4" in json.dumps(stated):
        return "nvfp4"
    if stated.get("quant_method") == "compressed-tensors":
        return stated["format"]
    return stated.get("quant_method") or ("modelopt-fp8" if "FP8" in name else "bf16")


def write_release(folder, config, number_format):
    folder.mkdir()
    try:
        read = read_config(_unquantised(config), folder.name)
    except ThunderloomError:  # there is no model to draw weights for, and the config is refused
        save_tensors(folder / "model.safetensors", {"model.norm.weight": mx.ones(1)})
    else:
        weights = dict(tree_flatten(tiny_model(read.values, mx.bfloat16).parameters()))
        _save(folder, config, number_format, read.architecture, weights)
    write_tokenizer(
        folder, {"config.json": config, "generation_config.json": {"eos_token_id": END_TOKEN}}
    )
    return folder


def _save(folder, config, number_format, architecture, weights):
    if architecture == "step3p7":  # its release keeps the experts stacked
        weights = {name.replace(".mlp.switch_mlp.", ".moe."): w for name, w in weights.items()}
    if architecture == "deepseek_v4":  # its release has no prefix
        weights = {name.removeprefix("language_model."): w for name, w in weights.items()}
    if number_format == "nvfp4":
        save_tensors(folder / "model.safetensors", dict(_nvfp4(weights)))
    elif architecture in _FUSED_EXPERTS and number_format == "bf16":
        save_tensors(folder / "model.safetensors", weights)
    else:
        is_unstated = number_format == "modelopt-fp8" and not _quantization_config(config)
        save_in_format(folder, config | _MODELOPT_FP8 if is_unstated else config, weights)


def _nvfp4(weights):
    for name, weight in weights.items():
        if name.endswith("_proj.weight") and weight.shape[-1] % 32 == 0:
            codes, scales = mx.quantize(weight, mode="nvfp4")
            yield name, codes.view(mx.uint8)
            yield f"{name}_scale", ("F8_E4M3", scales)
            yield f"{name}_scale_2", mx.array(1.0)
        else:
            yield name, weight


def _quantization_config(config):
    text = config.get("text_config") or {}
    return config.get("quantization_config") or text.get("quantization_config") or {}


def _unquantised(config):
    return {
        name: _unquantised(value) if name == "text_config" else value
        for name, value in config.items()
        if name != "quantization_config"
    }

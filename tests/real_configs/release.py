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

_UNSTATED = {"modelopt-fp8": {"quant_algo": "FP8"}}
_NEVER_FP8 = r"re:.*\.(?:weights_proj|compressor\.\w+)$"  # parts of DeepSeek's sparse attention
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
    weights = dict(_as_released(architecture, *each) for each in weights.items())
    if number_format == "nvfp4":
        save_tensors(folder / "model.safetensors", dict(_nvfp4(weights)))
    elif architecture in _FUSED_EXPERTS and number_format == "bf16":
        save_tensors(folder / "model.safetensors", weights)
    else:
        stated = _quantization_config(config) or _UNSTATED.get(number_format)
        if number_format == "fp8":
            stated = stated | {"ignore": [*stated.get("modules_to_not_convert", ()), _NEVER_FP8]}
        save_in_format(folder, config | {"quantization_config": stated}, weights)


def _as_released(architecture, name, weight):
    if architecture in ("deepseek_v4", "glm_moe_dsa_shared"):
        name = name.removeprefix("language_model.")
    if architecture == "step3p7":  # its experts stay stacked
        name = name.replace(".mlp.switch_mlp.", ".moe.")
    return name, weight.flatten(0, 1) if name.endswith(".wo_a.weight") else weight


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

"""Reads a checkpoint's tensors lazily, in the form that mlx-lm and mlx-vlm expect."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import mlx.core as mx

from thunderloom.engine.loading.conversion import Arrays, convert
from thunderloom.engine.loading.weight_stubs import stubs_at_full_size
from thunderloom.models.spec.checkpoint import list_files, read_tensors
from thunderloom.models.spec.config import ModelConfig
from thunderloom.models.spec.conversions import LoadPlan, plan_loading, require_readable_types
from thunderloom.models.spec.dimensions import ModelDims
from thunderloom.models.spec.quantisation import quantisation_of
from thunderloom.models.spec.safetensors_header import TensorInfo
from thunderloom.models.spec.weights import has_head, prediction_layers, text_tensors

_FLOATS = {"BF16": mx.bfloat16, "F16": mx.float16, "F32": mx.float32}
_EMBEDDING = "model.embed_tokens."
_SCALE_ONLY_UNTIED = ("minicpm", "minicpm3")  # mlx-lm omits `dim_model_base` with a tied head


def read_weights(view: Path, config: ModelConfig, name: str) -> tuple[ModelConfig, Arrays]:
    """The tensors to give to a library's `sanitize`, and the config that describes them."""
    layout, stored = read_files(view, name)
    plan = plan_loading(name, text_tensors(layout, config.dims), config.dims)
    unused = prediction_layers(layout, config.dims)
    if config.architecture == "llama":  # it has no `sanitize` that drops SmolVLM's tower
        unused |= layout.keys() - text_tensors(layout, config.dims).keys()
    weights = _apply(plan, {key: array for key, array in stored.items() if key not in unused})
    if form := quantisation_of(config.dims):
        config = replace(config, values={"quantization": form.model_dump()} | config.values)
    if has_head(plan.loaded):
        return _untied(config), weights
    if config.architecture in _SCALE_ONLY_UNTIED:
        table = {key: array for key, array in weights.items() if key.startswith(_EMBEDDING)}
        head = {key.replace(_EMBEDDING, "lm_head."): array for key, array in table.items()}
        return _untied(config), weights | head
    return config, weights


def converted(name: str, layout: dict[str, TensorInfo], stored: Arrays, dims: ModelDims) -> Arrays:
    """Only these tensors, in a number format that MLX runs."""
    return _apply(plan_loading(name, layout, dims), stored)


def _apply(plan: LoadPlan, stored: Arrays) -> Arrays:
    dtype = _FLOATS[plan.dtype]
    weights = {key: array for key, array in stored.items() if key not in plan.dropped}
    weights |= {key: weights[key].astype(dtype) for key in plan.recast}
    for conversion in plan.conversions:
        weights |= convert(conversion, stored, dtype)
    return weights


def read_files(view: Path, name: str) -> tuple[dict[str, TensorInfo], Arrays]:
    """Of a tensor that is in two files, the index names the copy to use."""
    layout: dict[str, TensorInfo] = {}
    stored: Arrays = {}
    with stubs_at_full_size(view):
        files = list_files(view)
        for file in files.weights:
            own = read_tensors(view / file)
            require_readable_types(name, own)
            layout |= own
            for key, array in cast(Arrays, mx.load(str(view / file))).items():
                if key not in stored or files.weight_map.get(key) == file:
                    stored[key] = array
    return layout, stored


def _untied(config: ModelConfig) -> ModelConfig:
    """A library that is told that the head is tied discards the stored one."""
    untied = {"tie_word_embeddings": False}
    values: dict[str, Any] = config.values | untied
    if text := values.get("text_config"):
        values["text_config"] = text | untied
    return replace(config, values=values, dims=ModelDims(config.architecture, values))

"""Reads a checkpoint's tensors lazily, in the form that mlx-lm and mlx-vlm expect."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import mlx.core as mx
from mlx_lm.utils import _transform_awq_weights

from thunderloom.engine.loading.weight_stubs import stubs_at_full_size
from thunderloom.models.spec.checkpoint import list_files
from thunderloom.models.spec.config import ModelConfig
from thunderloom.models.spec.quantisation import quantisation_of

Arrays = dict[str, mx.array]


def read_weights(view: Path, config: ModelConfig) -> tuple[ModelConfig, Arrays]:
    """The tensors to give to a library's `sanitize`, and the config that describes them."""
    weights: Arrays = {}
    with stubs_at_full_size(view):
        for file in list_files(view).weights:
            weights |= cast(Arrays, mx.load(str(view / file)))
    released = config.dims.settings.get("quantization_config") or {}
    if released.get("quant_method") in ("awq", "gptq") and "quantization" not in config.values:
        weights, _ = _transform_awq_weights(weights, released)
    if form := quantisation_of(config.dims):
        config = replace(config, values={"quantization": form.model_dump()} | config.values)
    return config, weights

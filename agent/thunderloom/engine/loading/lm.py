"""Builds a model of mlx-lm from a config and tensors that have already been read.

`mlx_lm.utils.load_model` does the same, but reads the config and chooses the files itself.
"""

from typing import Any

import mlx.core as mx
from mlx import nn
from mlx_lm.models.bitlinear_layers import bitnet_quantize
from mlx_lm.utils import (
    _decode_tagged_floats,
    _get_classes,
    _takes_global_scale,
    infer_quant_config,
)

from thunderloom.models.spec.config import ModelConfig


def build_lm(config: ModelConfig, weights: dict[str, mx.array]) -> Any:
    """Raises ValueError if a weight is missing, unexpected or of the wrong shape."""
    values = _decode_tagged_floats(config.values)
    model_class, arguments = _get_classes(values)
    model = model_class(arguments.from_dict(values))
    if hasattr(model, "sanitize"):
        weights = model.sanitize(weights)
    released = config.dims.settings.get("quantization_config") or {}
    if released.get("quant_method") == "bitnet":
        model = bitnet_quantize(model, released)
    nn.quantize(model, class_predicate=lambda path, module: _packing(path, module, weights))
    model.eval()
    model.load_weights(list(weights.items()), strict=True)
    return model


def _packing(path: str, module: Any, weights: dict[str, mx.array]) -> dict[str, Any] | bool:
    """The shapes of a module's tensors give its bits, group size and mode."""
    if not hasattr(module, "to_quantized") or f"{path}.scales" not in weights:
        return False
    packing: dict[str, Any] = infer_quant_config(path, module, weights)
    if f"{path}.global_scale" in weights and _takes_global_scale(module):
        packing["global_scale"] = True
    return packing

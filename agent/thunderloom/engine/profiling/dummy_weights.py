"""A dummy-weight model: a config's model, whose weights take no memory until they are filled."""

from collections.abc import Mapping
from functools import partial
from math import prod
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.nn.layers.quantized import quantize

from thunderloom.domain.model import ModelSpec
from thunderloom.engine.loading.model import patch_model
from thunderloom.engine.loading.unloaded import unloaded_model
from thunderloom.engine.split.layer_output import filled, is_float
from thunderloom.models.planner_inputs.config_only.weight_format import WeightFormat
from thunderloom.models.spec.config import read_config

_PATTERN = 4099  # values, repeated. It is prime, so that the rows of a matrix differ.
_SPREAD = 0.02
_SMALL_SCALE = 120  # as the one-byte exponent of the MX formats


def dummy_weight_model(spec: ModelSpec, published: Mapping[str, Any], dtype: str) -> Any:
    config = read_config(published, spec.source.name)
    model = unloaded_model(config)
    if form := spec.quantisation:
        only_experts = WeightFormat.of(config.dims).experts_only
        by_path = config.values.get("quantization") or {}
        packs = partial(_packs, by_path, form.group_size, only_experts)
        quantize(model, **form.model_dump(), class_predicate=packs)
    patch_model(model, config)
    model.set_dtype(getattr(mx, dtype))
    model.apply(partial(filled, 0))
    model.eval()
    return model


def noise(like: mx.array) -> mx.array:
    """Tile a random pattern. Drawing every value would be too slow, and zeros could be skipped."""
    random = np.random.default_rng(0)
    if is_float(like):
        pattern = mx.array(random.normal(0, _SPREAD, _PATTERN).astype(np.float32))
    elif like.dtype == mx.uint32:  # packed weights
        pattern = mx.array(random.integers(0, 1 << 32, _PATTERN, np.uint32))
    else:
        pattern = mx.full(_PATTERN, {mx.uint8: _SMALL_SCALE, mx.bool_: 1}.get(like.dtype, 0))
    size = prod(like.shape)
    repeated = mx.tile(pattern.astype(like.dtype), -(-size // _PATTERN) or 1)
    return repeated[:size].reshape(like.shape)


def _packs(
    by_path: Mapping[str, Any], group_size: int, only_experts: bool, path: str, module: Any
) -> Any:
    """Whether a module is quantised, or how, as mlx-lm would find it in the checkpoint."""
    if not hasattr(module, "to_quantized") or module.weight.shape[-1] % group_size:
        return False
    return by_path.get(path, not only_experts or "Switch" in type(module).__name__)

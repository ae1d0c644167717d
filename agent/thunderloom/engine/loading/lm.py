"""Builds a model of mlx-lm from a config and tensors that have already been read.

`mlx_lm.utils.load_model` does the same, but reads the config and chooses the files itself.
"""

import re
from collections import defaultdict
from typing import Any

import mlx.core as mx
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.quantized import quantize
from mlx.utils import tree_flatten
from mlx_lm.models.bitlinear_layers import bitnet_quantize
from mlx_lm.utils import (
    _decode_tagged_floats,
    _get_classes,
    _takes_global_scale,
    infer_quant_config,
)

from thunderloom.engine.intercept import intercept
from thunderloom.models.spec.config import ModelConfig
from thunderloom.models.spec.weights import is_head

_HEAD = re.compile(r"(?:^|\.)lm_head\.\w+$")
_EXPERT = re.compile(r"(.*)\.experts\.(\d+)\.(\w+)\.(\w+)")
_ROLES = {"w1": "gate_proj", "w2": "down_proj", "w3": "up_proj"}


def build_lm(config: ModelConfig, weights: dict[str, mx.array]) -> Any:
    """Raises ValueError if a weight is missing, unexpected or of the wrong shape."""
    values = _decode_tagged_floats(config.values)
    model_class, arguments = _get_classes(values)
    model = model_class(arguments.from_dict(values))
    head = stored_head(weights)
    if hasattr(model, "sanitize"):
        weights = model.sanitize(weights)
    weights = with_head(model, weights, head)
    released = config.dims.settings.get("quantization_config") or {}
    if released.get("quant_method") == "bitnet":
        model = bitnet_quantize(model, released)
    load_into(model, weights)
    return model


def stored_head(weights: dict[str, mx.array]) -> dict[str, mx.array]:
    """Take it before `sanitize`, which may discard it."""
    return {name: array for name, array in weights.items() if _HEAD.search(name)}


def with_head(
    model: Any, sanitized: dict[str, mx.array], head: dict[str, mx.array]
) -> dict[str, mx.array]:
    """Give the stored head to a model that the library built without one."""
    if any(is_head(name) for name in dict(tree_flatten(model.parameters()))):
        return sanitized
    others = {name: array for name, array in sanitized.items() if not _HEAD.search(name)}
    return others | (_add_head(model, head) if head else {})


def load_into(model: Any, sanitized: dict[str, mx.array]) -> None:
    """Raises ValueError unless these are exactly the model's weights."""
    weights = _with_stacked_experts(model, sanitized)
    quantize(model, class_predicate=lambda path, module: _packing(path, module, weights))
    model.eval()
    model.load_weights(list(weights.items()), strict=True)


def _add_head(model: Any, stored: dict[str, mx.array]) -> dict[str, mx.array]:
    """For an architecture that its library always ties. Returns the new head's weights."""
    weights = {f"lm_head.{name.rpartition('.')[2]}": array for name, array in stored.items()}
    tables = (module for _, module in model.named_modules() if isinstance(module, Embedding))
    rows = len(weights["lm_head.weight"])
    fitting = (table for table in tables if len(table.weight) == rows)
    inputs = min(fitting, key=lambda table: table.weight.size, default=None)
    if inputs is None:
        raise ValueError("its lm_head.weight does not have a row for each token")
    model["lm_head"] = Linear(inputs.weight.shape[1], rows, bias="lm_head.bias" in weights)
    intercept(inputs, lambda _, x: model["lm_head"](x), "as_linear")
    return weights


def _with_stacked_experts(model: Any, weights: dict[str, mx.array]) -> dict[str, mx.array]:
    """Some `sanitize` methods stack only the experts' `weight`, or expect them stacked already."""
    paths = {path for path, _ in model.named_modules()}
    stacks: dict[str, dict[int, mx.array]] = defaultdict(dict)
    others = {}
    for name, array in weights.items():
        match = _EXPERT.fullmatch(name)
        module = match and f"{match[1]}.switch_mlp.{_ROLES.get(match[3], match[3])}"
        if match and module in paths:
            stacks[f"{module}.{match[4]}"][int(match[2])] = array
        else:
            others[name] = array
    return others | {name: mx.stack([own[n] for n in sorted(own)]) for name, own in stacks.items()}


def _packing(path: str, module: Any, weights: dict[str, mx.array]) -> dict[str, Any] | bool:
    """The shapes of a module's tensors give its bits, group size and mode."""
    if not hasattr(module, "to_quantized") or f"{path}.scales" not in weights:
        return False
    packing: dict[str, Any] = infer_quant_config(path, module, weights)
    if f"{path}.global_scale" in weights and _takes_global_scale(module):
        packing["global_scale"] = True
    return packing

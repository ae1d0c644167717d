"""Applies the adapter in a checkpoint's view to its model, lazily."""

import copy
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.nn.layers.embedding import Embedding
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.quantized import QuantizedEmbedding, QuantizedLinear
from mlx.utils import tree_flatten

from thunderloom.engine import lora
from thunderloom.engine.intercept import intercept
from thunderloom.engine.loading.lora_factors import dense_shape, factors_for
from thunderloom.models.spec.adapter_files import (
    ADAPTER_CONFIG,
    StoredAdapter,
    adapter_weight_file,
)
from thunderloom.models.spec.adapters.changes import (
    HEAD,
    Adapter,
    LowRankUpdate,
    Replacement,
    UnsupportedAdapterError,
    module_key,
)
from thunderloom.models.spec.adapters.read import read_adapter, refusing_by_name
from thunderloom.models.spec.checkpoint import read_json
from thunderloom.models.spec.safetensors_header import parse_header, read_header

_DENSE: dict[type, type] = {QuantizedLinear: Linear, QuantizedEmbedding: Embedding}
_ADAPTABLE = {  # by name, since mlx-lm and mlx-vlm each have classes for experts
    f"{packing}{kind}"
    for packing in ("", "Quantized")
    for kind in ("Linear", "Embedding", "SwitchLinear")
}


def apply_adapter(model: Any, view: Path, name: str, architecture: str) -> None:
    """Does nothing if the view has no adapter."""
    file = adapter_weight_file(name, {path.name for path in view.iterdir()})
    if file is None:
        return
    layout = parse_header(read_header(view / file), (view / file).stat().st_size)
    stored = StoredAdapter(read_json(view / ADAPTER_CONFIG), file, layout)
    tensors = mx.load(str(view / file))
    assert isinstance(tensors, dict), "a safetensors file holds named tensors"
    with refusing_by_name(name):
        _apply(model, read_adapter(stored, architecture), tensors)


def _apply(model: Any, adapter: Adapter, tensors: Mapping[str, mx.array]) -> None:
    modules = {module_key(path): module for path, module in model.named_modules()}

    def find(key: str) -> Any:
        if key not in modules:
            raise UnsupportedAdapterError(f"changes {key}, which its base does not have in MLX")
        return modules[key]

    dtype = _main_dtype(model)
    tied = None if HEAD in modules else modules.get("embed_tokens", modules.get("wte"))
    for change in (change for change in adapter.replacements if change.is_shared):
        module = tied if change.module == HEAD and tied is not None else find(change.module)
        _replace(module, change, tensors[change.tensor], dtype)
    if unties := adapter.unties_head and tied is not None:
        modules[HEAD] = model[HEAD] = _head_from(tied)
    for change in (change for change in adapter.replacements if not change.is_shared):
        _replace(find(change.module), change, tensors[change.tensor], dtype)

    updates: dict[str, list[LowRankUpdate]] = defaultdict(list)
    for update in adapter.updates:
        updates[update.module].append(update)
    for key, own in updates.items():
        if (kind := type(find(key)).__name__) not in _ADAPTABLE:
            raise UnsupportedAdapterError(f"changes {key}, which in MLX is a {kind}")
        lora.attach(modules[key], factors_for(modules[key], own, tensors))
    if unties:
        intercept(tied, lambda _, x: model[HEAD](x), "as_linear")


def _replace(module: Any, change: Replacement, new: mx.array, dtype: mx.Dtype) -> None:
    """A dense weight in place of a quantised one stays dense, and so exactly as it was trained."""
    old = module.get(change.parameter)
    if not isinstance(old, mx.array):
        raise UnsupportedAdapterError(f"has {change.tensor}, which its base does not have")
    unpacks = _is_float(new) and change.parameter == "weight" and type(module) in _DENSE
    shape = dense_shape(module) if unpacks else old.shape
    if new.shape != shape:
        raise UnsupportedAdapterError(
            f"has {change.tensor} of shape {new.shape}, and its base has {shape}"
        )
    if unpacks:
        module.__class__ = _DENSE[type(module)]
        for name in ("scales", "biases"):
            module.pop(name, None)
    module[change.parameter] = new.astype(dtype if unpacks else old.dtype)


def _head_from(embedding: Any) -> Any:
    """A head that starts with the embedding's weights, and can then be changed on its own."""
    head = copy.copy(embedding)
    head.__class__ = QuantizedLinear if "scales" in head else Linear
    return head


def _main_dtype(model: Any) -> mx.Dtype:
    sizes: Counter[mx.Dtype] = Counter()
    for weight in filter(_is_float, dict(tree_flatten(model.parameters())).values()):
        sizes[weight.dtype] += weight.size
    return sizes.most_common(1)[0][0]


def _is_float(array: mx.array) -> bool:
    return bool(mx.issubdtype(array.dtype, mx.floating))

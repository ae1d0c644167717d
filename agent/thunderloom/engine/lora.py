"""A LoRA update that stays beside its layer's weight, so that no rounding or requantising loses it.

The factors are parameters of the layer itself, which keeps its attributes and its place in the
model. They are laid out like the weight, so a tensor stage slices them along with it.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import mlx.core as mx
from mlx.nn.layers.base import Module

from thunderloom.engine.intercept import intercept

BY_OUTPUT = ("lora_b", "dora_gain")  # (..., outputs, rank) and (outputs, 1)
BY_INPUT = ("lora_a",)  # (..., rank, inputs)

_Call = Callable[..., mx.array]


def attach(module: Any, factors: Mapping[str, mx.array]) -> None:
    """Make the module act as if its weight were `dora_gain * (weight + lora_b @ lora_a)`."""
    dict.update(module, factors)  # a module's own `update` adds no parameter
    # mlx-vlm's fused kernels read the weight of any class that they know, and never call it. So
    # the module gets a class with the same methods, which they do not know.
    plain = type(module)
    module.__class__ = type(f"Adapted{plain.__name__}", (Module,), {**vars(plain), "plain": plain})
    if hasattr(module, "as_linear"):
        intercept(module, partial(_embed, module))
        intercept(module, partial(_project, module), "as_linear")
    else:
        intercept(module, partial(_project if module["lora_a"].ndim == 2 else _route, module))


def detach(module: Any) -> dict[str, mx.array]:
    """Undo `attach`, and return the factors."""
    module.__class__ = module.plain
    return {name: module.pop(name) for name in (*BY_OUTPUT, *BY_INPUT) if name in module}


def dora_gain(module: Any, a: mx.array, b: mx.array, magnitude: mx.array) -> mx.array:
    """What gives each adapted row its trained norm. It is computed once, as the weights load."""
    weight = module["weight"]
    if "scales" in module:
        packing = {"group_size": module.group_size, "bits": module.bits, "mode": module.mode}
        weight = mx.dequantize(weight, module["scales"], module.get("biases"), **packing)
    return magnitude[:, None] / mx.linalg.norm(weight + b @ a, axis=1, keepdims=True)


def _project(module: Any, call: _Call, x: mx.array) -> mx.array:
    y = call(x)
    update: mx.array = (x @ module["lora_a"].T) @ module["lora_b"].T
    if "dora_gain" not in module:
        return y + update.astype(y.dtype)
    gain: mx.array = module["dora_gain"][:, 0]
    bias: mx.array | int = module.get("bias", 0)
    return ((y + update - bias) * gain + bias).astype(y.dtype)


def _embed(module: Any, call: _Call, ids: mx.array) -> mx.array:
    y = call(ids)
    update: mx.array = module["lora_b"][ids] @ module["lora_a"]
    if "dora_gain" not in module:
        return y + update.astype(y.dtype)
    gain: mx.array = module["dora_gain"][ids]
    return ((y + update) * gain).astype(y.dtype)


def _route(
    module: Any, call: _Call, x: mx.array, indices: mx.array, sorted_indices: bool = False
) -> mx.array:
    y, update = call(x, indices, sorted_indices=sorted_indices), x
    for name in ("lora_a", "lora_b"):
        update = mx.gather_mm(
            update,
            module[name].swapaxes(-1, -2),
            rhs_indices=indices,
            sorted_indices=sorted_indices,
        )
    return y + update.astype(y.dtype)

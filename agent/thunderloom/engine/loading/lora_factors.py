"""Brings an adapter's stored factors into the layout of their module's weight, lazily."""

from collections.abc import Mapping, Sequence
from typing import Any

import mlx.core as mx

from thunderloom.engine.lora import dora_gain
from thunderloom.models.spec.adapters.changes import LowRankUpdate, UnsupportedAdapterError

_Pair = tuple[mx.array, mx.array]


def factors_for(
    module: Any, updates: Sequence[LowRankUpdate], tensors: Mapping[str, mx.array]
) -> dict[str, mx.array]:
    """The parameters for `lora.attach`. There is one update, or one for each adapted expert."""
    first, shape = updates[0], dense_shape(module)
    pairs = {
        update.expert: _pair(module, update, tensors, shape if update.expert is None else shape[1:])
        for update in updates
    }
    if len(pairs) < len(updates) or (None in pairs and len(pairs) > 1):
        raise UnsupportedAdapterError(f"changes {first.module} twice")
    if stray := [at for at in pairs if at is not None and at >= shape[0]]:
        raise UnsupportedAdapterError(f"changes expert {stray[0]}, and its base has {shape[0]}")
    a, b = pairs[None] if None in pairs else _stacked(pairs, shape)
    if first.magnitude is None:
        return {"lora_a": a, "lora_b": b}
    magnitude = tensors[first.magnitude]
    if magnitude.shape != shape[:-1] or len(shape) != 2:
        raise UnsupportedAdapterError(f"has {first.magnitude} of shape {magnitude.shape}")
    return {"lora_a": a, "lora_b": b, "dora_gain": dora_gain(module, a, b, magnitude)}


def dense_shape(module: Any) -> tuple[int, ...]:
    """The shape of the module's weight, as it was before any quantisation."""
    *leading, columns = module["weight"].shape
    if "scales" in module:
        columns = module["scales"].shape[-1] * module.group_size
    return (*leading, columns)


def _pair(
    module: Any, update: LowRankUpdate, tensors: Mapping[str, mx.array], shape: tuple[int, ...]
) -> _Pair:
    """Factors such that `b @ a` has this shape. The scale is folded into `b`."""
    a, b = stored = tensors[update.a], tensors[update.b]
    match update.layout:
        case "mlx" if hasattr(module, "as_linear"):
            a, b = b, a
        case "mlx" if len(shape) == 2:
            a, b = a.T, b.T
        case "embedding":
            a, b = b.T, a.T
        case "fused_experts" if len(a) == b.shape[-1] and len(a) % shape[0] == 0:
            a = a.reshape(shape[0], -1, a.shape[-1])
            b = b[_rows(update, len(b))]
            b = b.reshape(len(b), -1, shape[0]).transpose(2, 0, 1)
    rank = b.shape[-1]
    if (a.shape, b.shape) != ((*shape[:-2], rank, shape[-1]), (*shape[:-1], rank)):
        found = " and ".join(str(factor.shape) for factor in stored)
        raise UnsupportedAdapterError(
            f"has factors of shapes {found} for {update.module}, whose weight is {shape}"
        )
    return mx.contiguous(a.astype(mx.float32)), mx.contiguous(update.scale * b.astype(mx.float32))


def _rows(update: LowRankUpdate, count: int) -> slice:
    return {
        "all": slice(None),
        "first_half": slice(count // 2),
        "second_half": slice(count // 2, None),
        "even": slice(0, None, 2),
        "odd": slice(1, None, 2),
    }[update.rows]


def _stacked(pairs: Mapping[int | None, _Pair], shape: tuple[int, ...]) -> _Pair:
    """Zeros fill in for the experts that are not adapted, and for lower ranks."""
    experts, outputs, inputs = shape
    rank = max(len(a) for a, _ in pairs.values())
    nothing = mx.zeros((rank, inputs)), mx.zeros((outputs, rank))
    each = [pairs.get(expert, nothing) for expert in range(experts)]
    return (
        mx.stack([mx.pad(a, [(0, rank - len(a)), (0, 0)]) for a, _ in each]),
        mx.stack([mx.pad(b, [(0, 0), (0, rank - len(a))]) for a, b in each]),
    )

"""Trims a large weight, while its module still returns a result of the full shape."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import ceil
from typing import Any

import mlx.core as mx

from thunderloom.engine.intercept import intercept

HELD_EXPERTS = 8

_EXPERT_PART = 4  # a step reads several experts, so each may have this part of the limit
_HEADS_PART = 16  # prefill applies these to the whole cache, not only to its own tokens
_TABLE_ROWS = 1024
_PLANES = ("weight", "scales", "biases", "bias")

Forward = Callable[..., Any]


@dataclass(frozen=True)
class Trim:
    scale: float = 1.0  # the work of the whole, over that of what is kept
    few_experts: bool = False
    narrow: Callable[..., Any] | None = None  # stands between the caller and the kept part
    widen: Callable[[mx.array], mx.array] | None = None

    def install(self, module: Any) -> None:
        """Call this last, so that an earlier `intercept` sees only the calls to the kept part."""
        if narrow := self.narrow:
            intercept(module, narrow)
        if widen := self.widen:
            intercept(module, lambda forward, *args, **kwargs: widen(forward(*args, **kwargs)))


def is_projection(module: Any) -> bool:
    return type(module).__name__.endswith("Linear") and "weight" in module


def is_lookup_table(module: Any) -> bool:
    return type(module).__name__.endswith("Embedding") and "weight" in module


def trim_table(module: Any) -> None:
    """A token reads a few rows of a lookup table, so its time does not depend on their number."""
    rows = min(_TABLE_ROWS, module.weight.shape[0])
    _keep(module, slice(rows))
    intercept(module, lambda forward, indices: forward(indices % rows))


def trim(module: Any, max_weights: int) -> Trim:
    """Trim the module's weights in place. They are dummies, so that costs nothing."""
    kind = type(module).__name__
    *stack, rows, columns = module.weight.shape
    columns = columns * 32 // module.bits if "scales" in module else columns
    if "Multi" in kind:
        (heads,) = stack
        kept, pieces = _divide(heads, rows * columns, max_weights // _HEADS_PART)
        _keep(module, slice(kept))
        widen = partial(_repeat, pieces, heads, -3) if pieces > 1 else None
        return Trim(heads / kept, narrow=partial(_on_heads, kept), widen=widen)
    routed = "Switch" in kind
    kept, pieces = _divide(rows, columns, max_weights // (_EXPERT_PART if routed else 1))
    widen = partial(_repeat, pieces, rows, -1) if pieces > 1 else None
    if not routed:
        _keep(module, slice(kept))
        return Trim(rows / kept, widen=widen)
    held = min(stack[0], HELD_EXPERTS)
    _keep(module, (slice(held), slice(kept)))
    return Trim(rows / kept, held < stack[0], partial(_on_experts, held), widen)


def _divide(count: int, weights_each: int, max_weights: int) -> tuple[int, int]:
    """The size and number of the fewest pieces that stay within the limit."""
    pieces = min(count, ceil(count * weights_each / max_weights))
    kept = ceil(count / pieces)
    aligned = kept if kept < 64 else ceil(kept / 64) * 64  # the fast kernels need whole tiles
    return min(count, aligned), pieces


def _keep(module: Any, part: slice | tuple[slice, slice]) -> None:
    for name in _PLANES:
        if isinstance(module.get(name), mx.array):
            module[name] = module[name][part]


def _repeat(pieces: int, size: int, axis: int, result: mx.array) -> mx.array:
    within = (..., slice(size), *[slice(None)] * (-1 - axis))
    return mx.tile(result, (pieces, *[1] * (-1 - axis)))[within]


def _on_heads(kept: int, forward: Forward, x: mx.array, *args: Any, **kwargs: Any) -> Any:
    return forward(x[..., :kept, :, :], *args, **kwargs)


def _on_experts(held: int, forward: Forward, x: mx.array, chosen: mx.array, **kwargs: Any) -> Any:
    """Spreads the tokens evenly and in order, so that one token never reads an expert twice."""
    spread = mx.array([at * held // chosen.size for at in range(chosen.size)], chosen.dtype)
    return forward(x, mx.depends(spread.reshape(chosen.shape), chosen), **kwargs)

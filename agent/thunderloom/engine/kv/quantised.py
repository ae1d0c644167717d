"""A KV cache quantised to 8 or 4 bits, inside any of mlx-lm's cache classes.

Each vector's bits, scales and biases are packed into one row of 32-bit words, so that windows,
batches and blocks move them as they move floats. The model gets floats back, a layer at a time,
unless it supports quantised attention.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from thunderloom.domain.model import cache_group

# These models pass the fetched KV straight to mlx-lm's attention, and have no attention sinks.
QUANTISED_ATTENTION_MODELS = frozenset(
    {"llama", "ministral3", "gemma3_text", "glm4", "glm4_moe", "minimax", "phi3"}
    | {"qwen2", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_5"}
)


def has_quantised_attention(layers: Sequence[Any]) -> bool:
    """A stage's layers may be subclasses of mlx-lm's."""
    modules = {base.__module__ for base in type(layers[0]).__mro__}
    return any(f"mlx_lm.models.{name}" in modules for name in QUANTISED_ATTENTION_MODELS)


@dataclass(frozen=True)
class _Packing:
    size: int
    dtype: mx.Dtype
    bits: int
    group: int | None  # None: the vectors stay as they are

    def pack(self, vectors: mx.array) -> mx.array:
        if self.group is None:
            return vectors
        words, *scaling = mx.quantize(vectors, group_size=self.group, bits=self.bits)
        return mx.concatenate([words, mx.concatenate(scaling, axis=-1).view(mx.uint32)], axis=-1)

    def parts(self, packed: mx.array) -> tuple[mx.array, mx.array, mx.array]:
        words, scaling = mx.split(packed, [self.size * self.bits // 32], axis=-1)
        scales, biases = mx.split(scaling.view(self.dtype), 2, axis=-1)
        return words, scales, biases

    def unpack(self, packed: mx.array) -> mx.array:
        if self.group is None:
            return packed
        return mx.dequantize(*self.parts(packed), group_size=self.group, bits=self.bits)


class QuantisedCache:
    """A proxy for `leaf` that the model sees. `direct`: the model supports quantised attention."""

    _leaf: Any
    _bits: int
    _direct: bool
    _packings: list[_Packing]

    def __init__(self, leaf: Any, bits: int, direct: bool) -> None:
        vars(self).update(_leaf=leaf, _bits=bits, _direct=direct, _packings=[])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._leaf, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._leaf, name, value)

    def update_and_fetch(self, keys: mx.array, values: mx.array) -> tuple[Any, Any]:
        if not self._packings:
            self._packings.extend(
                _Packing(array.shape[-1], array.dtype, self._bits, cache_group(array.shape[-1]))
                for array in (keys, values)
            )
        for_keys, for_values = self._packings
        one_token = keys.shape[2] == 1  # in prefill, fused float attention needs less memory
        keys, values = self._leaf.update_and_fetch(for_keys.pack(keys), for_values.pack(values))
        # mlx-lm uses quantised attention if the cache has a `bits` attribute.
        if self._direct and one_token and for_keys.group and for_keys.group == for_values.group:
            vars(self).update(bits=self._bits, group_size=for_keys.group)
            return for_keys.parts(keys), for_values.parts(values)
        vars(self).pop("bits", None)
        return for_keys.unpack(keys), for_values.unpack(values)

    def keys_and_values(self) -> tuple[mx.array, mx.array]:
        """For a layer that shares the KV that an earlier layer has just stored."""
        (for_keys, for_values), (keys, values) = self._packings, self._leaf.keys_and_values()
        return for_keys.unpack(keys), for_values.unpack(values)

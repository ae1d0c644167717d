"""Compression of the hidden state on the link between two stages.

Each vector is compressed separately, so that a sequence's result depends neither on the other rows
of its batch nor on how its prompt was chunked.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

import mlx.core as mx
import numpy as np

from thunderloom.domain.tuning import Compression
from thunderloom.engine.split.layer_output import is_float

GROUP_VALUES = 32  # share a scale and a bias; the fewer, the less an outlier spoils
_MAX_ARRAYS = 255  # in a frame
_SEED_BITS = 16


def compress(arrays: Sequence[mx.array], compression: Compression) -> list[mx.array]:
    """Return the arrays to send. Lazy, except for threshold, whose size depends on the values."""
    if compression.kind == "none":
        return list(arrays)
    if compression.kind == "16-bit":  # bfloat16, since large activations overflow float16
        return [item.astype(mx.bfloat16) if item.dtype == mx.float32 else item for item in arrays]
    codec = _make_codec(compression)
    room = (_MAX_ARRAYS - 1 - len(arrays)) // 2  # an array becomes three at most
    sent, widths = [], []
    for index, array in enumerate(arrays):
        # With fewer axes than rows, tokens and values, the last would run across the tokens.
        packs = is_float(array) and array.ndim >= 3 and array.size > 0 and index < room
        sent += codec.pack(array) if packs else [array]
        widths.append(array.shape[-1] if packs else 0)
    return [mx.array(widths, mx.uint32), *sent] if sent else []


def expand(arrays: Sequence[mx.array], compression: Compression) -> list[mx.array]:
    """Lazily undo `compress`. 16-bit floats are not widened: a stage casts whatever it receives."""
    if compression.kind in ("none", "16-bit") or not arrays:
        return list(arrays)
    codec, parts = _make_codec(compression), iter(arrays)
    widths = np.array(next(parts)).tolist()
    return [codec.unpack(parts, width) if width else next(parts) for width in widths]


@dataclass(frozen=True)
class _Quantised:
    bits: int

    def pack(self, vectors: mx.array) -> list[mx.array]:
        return list(mx.quantize(_padded(vectors, GROUP_VALUES), GROUP_VALUES, self.bits))

    def unpack(self, parts: Iterator[mx.array], width: int) -> mx.array:
        levels, scales, biases = next(parts), next(parts), next(parts)
        # In float32, since a group's range may be twice what float16 holds.
        wide = scales.astype(mx.float32), biases.astype(mx.float32)
        vectors = mx.dequantize(levels, *wide, GROUP_VALUES, self.bits)
        return vectors[..., :width].astype(scales.dtype)


@dataclass(frozen=True)
class _Masked:
    """Sends a bit mask, and the values that the mask selects."""

    amount: float

    def unpack(self, parts: Iterator[mx.array], width: int) -> mx.array:
        packed, values = next(parts), next(parts).flatten()
        bits = (packed[..., None] >> mx.arange(8, dtype=mx.uint8)) & 1
        kept = bits.flatten(-2)[..., :width]
        indices = mx.maximum(mx.cumsum(kept.flatten().astype(mx.int32)) - 1, 0)
        return mx.where(kept, values[indices].reshape(kept.shape), 0)


class _TopK(_Masked):
    def pack(self, vectors: mx.array) -> list[mx.array]:
        indices = _lowest_indices(-mx.abs(vectors), self.amount)
        kept = mx.put_along_axis(mx.zeros(vectors.shape, mx.bool_), indices, mx.array(True), -1)
        return [_as_bits(kept), mx.take_along_axis(vectors, indices, -1)]


class _Threshold(_Masked):
    def pack(self, vectors: mx.array) -> list[mx.array]:
        sizes = mx.abs(vectors).astype(mx.float32)
        limit = self.amount * mx.sqrt(mx.square(sizes).mean(-1, keepdims=True))
        # Rounding never empties a vector, and a NaN is passed on for the next stage to show.
        kept = ~(sizes < mx.minimum(limit, sizes.max(-1, keepdims=True)))
        indices = mx.array(np.flatnonzero(np.array(kept)))
        return [_as_bits(kept), vectors.flatten()[indices]]


@dataclass(frozen=True)
class _RandomK:
    """Sends a seed for each vector, from which both ends derive the same indices."""

    amount: float

    def pack(self, vectors: mx.array) -> list[mx.array]:
        # Signs differ from token to token, yet survive the rounding of another batch size.
        signs = (vectors[..., :_SEED_BITS] < 0).astype(mx.uint32)
        seeds = (signs << mx.arange(signs.shape[-1], dtype=mx.uint32)).sum(-1, keepdims=True)
        indices = self._indices(seeds, vectors.shape[-1])
        return [seeds.astype(mx.uint16), mx.take_along_axis(vectors, indices, -1)]

    def unpack(self, parts: Iterator[mx.array], width: int) -> mx.array:
        seeds, values = next(parts), next(parts)
        zeros = mx.zeros((*values.shape[:-1], width), values.dtype)
        return mx.put_along_axis(zeros, self._indices(seeds, width), values, -1)

    def _indices(self, seeds: mx.array, width: int) -> mx.array:
        """Uses MurmurHash3's finaliser, a bijection, so no two indices draw the same number."""
        draws = (seeds.astype(mx.uint32) << _SEED_BITS) + mx.arange(1, width + 1, dtype=mx.uint32)
        for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
            draws = (draws ^ (draws >> shift)) * mx.array(factor, mx.uint32)
        return _lowest_indices(draws ^ (draws >> 16), self.amount)


def _make_codec(compression: Compression) -> _Quantised | _TopK | _RandomK | _Threshold:
    match compression.kind:
        case "top-k":
            return _TopK(compression.amount)
        case "random-k":
            return _RandomK(compression.amount)
        case "threshold":
            return _Threshold(compression.amount)
    return _Quantised(8 if compression.kind == "8-bit" else 4)


def _lowest_indices(scores: mx.array, fraction: float) -> mx.array:
    """Return the indices of that fraction of each vector's lowest scores, in ascending order."""
    count = max(1, ceil(round(fraction * scores.shape[-1], 6)))
    return mx.sort(mx.argpartition(scores, count - 1)[..., :count])


def _as_bits(flags: mx.array) -> mx.array:
    octets = mx.unflatten(_padded(flags.astype(mx.uint8), 8), -1, (-1, 8))
    return (octets << mx.arange(8, dtype=mx.uint8)).sum(-1).astype(mx.uint8)


def _padded(vectors: mx.array, multiple: int) -> mx.array:
    """Pad with copies of the last value, which leave a group's range unchanged."""
    missing = -vectors.shape[-1] % multiple
    if not missing:
        return vectors
    return mx.concatenate([vectors, mx.repeat(vectors[..., -1:], missing, -1)], -1)

"""Placeholder arrays, and conversion between wire tensors and MLX arrays.

A stage's graph takes milliseconds to build. Built on a placeholder, it is ready when its input
arrives. A placeholder holds NaN until it is filled, so a model that evaluates it too early gives
NaN and not a plausible wrong answer.
"""

from math import prod
from typing import Any

import mlx.core as mx
import numpy as np

from thunderloom.engine.loop.frame import ITEM_BYTES, FrameError, Tensor

_NAN_BYTE = 0xFF  # in every float type


class Placeholder:
    """An array whose values are written in after a graph has been built on it."""

    def __init__(self, like: Tensor) -> None:
        self._like = like
        size = prod(like.shape) * ITEM_BYTES[like.dtype]
        self._bytes = mx.array(np.full(size, _NAN_BYTE, np.uint8))
        self.array = _view_as(self._bytes, like)

    def fill(self, tensor: Tensor) -> None:
        if (tensor.dtype, tensor.shape) != (self._like.dtype, self._like.shape):
            raise FrameError(f"expected a tensor of shape {self._like.shape}, not {tensor.shape}")
        np.array(self._bytes, copy=False)[:] = np.frombuffer(tensor.data, np.uint8)


def to_array(tensor: Tensor) -> mx.array:
    return _view_as(mx.array(np.frombuffer(tensor.data, np.uint8)), tensor)


def to_tensor(array: Any) -> Tensor:
    return Tensor(str(array.dtype).rpartition(".")[2], array.shape, bytes(memoryview(array)))


def dtype_of(tensor: Tensor) -> mx.Dtype:
    return mx.bool_ if tensor.dtype == "bool" else getattr(mx, tensor.dtype)


def _view_as(raw: mx.array, like: Tensor) -> mx.array:
    return raw.view(dtype_of(like)).reshape(like.shape)

"""Gumbel noise as a hash of a key and a token id, so that only candidate tokens need any.

The largest of logit plus noise is a draw from the logits' softmax. Each token has its own noise,
so rounding can change the result only in a near tie. With one draw against the cumulative sum, a
change in any last bit could shift the choice.
"""

import hashlib
from collections.abc import Sequence

import mlx.core as mx
import numpy as np

_ODD = 0x2C1B3C6D, 0x21F0AAAD, 0x735A2D97  # multipliers that mix bits well
_FRACTION_BITS = 23  # so that the midpoint of each step is exact in float32, and below 1


def noise_keys(names: Sequence[str]) -> mx.array:
    """Two words for each row."""
    digests = b"".join(hashlib.blake2b(name.encode(), digest_size=8).digest() for name in names)
    return mx.array(np.frombuffer(digests, "<u4").reshape(-1, 2))


def gumbel(keys: mx.array, ids: mx.array) -> mx.array:
    """Noise for each of a row's ids, which are uint32. It depends on no other row or id."""
    first, second = mx.split(keys, 2, axis=1)
    bits = (ids + first) * _ODD[0]
    bits = ((bits ^ (bits >> 16)) + second) * _ODD[1]
    bits = (bits ^ (bits >> 15)) * _ODD[2]
    uniform = ((bits >> (32 - _FRACTION_BITS)) + 0.5) * 2.0**-_FRACTION_BITS
    return -mx.log(-mx.log(uniform))

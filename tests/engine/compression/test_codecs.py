from math import ceil
from typing import get_args

import mlx.core as mx
import numpy as np
import pytest

from thunderloom.domain.tuning import Compression, CompressionKind
from thunderloom.engine.compression.codecs import GROUP_VALUES, compress, expand
from thunderloom.engine.loop.frame import ITEM_BYTES

KINDS = get_args(CompressionKind)
WIDTHS = (1, 7, 64, 100)


def hidden(*shape, dtype=mx.float32):
    return mx.random.normal(shape, key=mx.random.key(0)).astype(dtype)


def received(array, kind, amount=0.25):
    compression = Compression(kind=kind, amount=amount)
    (result,) = expand(compress([array], compression), compression)
    return np.array(result.astype(mx.float32))


def test_none_and_16_bits_of_16_hand_on_the_very_same_arrays():
    for kind, dtype in (("none", mx.float32), ("16-bit", mx.float16), ("16-bit", mx.bfloat16)):
        array, compression = hidden(1, 2, 8, dtype=dtype), Compression(kind=kind)
        (sent,) = compress([array], compression)
        assert sent is array
        assert expand([sent], compression)[0] is array


def test_16_bits_hold_activations_beyond_the_range_of_float16():
    array = hidden(2, 3, 64) * 1e6
    np.testing.assert_allclose(received(array, "16-bit"), array, rtol=2**-8)


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("bits", [8, 4])
def test_quantised_values_are_within_a_level_of_their_own_group(bits, width):
    array = hidden(2, 3, width) + 50
    array[..., 0] = 1000
    errors = np.abs(received(array, f"{bits}-bit") - np.array(array))
    for start in range(0, width, GROUP_VALUES):
        group = np.s_[..., start : start + GROUP_VALUES]
        level = np.ptp(np.array(array)[group], axis=-1, keepdims=True) / (2**bits - 1)
        assert (errors[group] <= level + 1e-3).all()


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("amount", [0.001, 0.25, 1])
def test_top_k_keeps_the_largest_values(amount, width):
    array = hidden(2, 3, width)
    sizes = np.abs(array)
    smallest_kept = np.sort(sizes)[..., -ceil(amount * width), None]
    expected = np.where(sizes >= smallest_kept, array, 0)
    np.testing.assert_array_equal(received(array, "top-k", amount), expected)


@pytest.mark.parametrize("width", WIDTHS)
def test_threshold_drops_what_is_small_for_its_own_vector(width):
    array = hidden(2, 3, width) * mx.array([1e-3, 1, 1e3])[:, None]
    limit = 0.5 * np.sqrt(np.square(array).mean(-1, keepdims=True))
    expected = np.where(np.abs(array) >= limit, array, 0)
    np.testing.assert_array_equal(received(array, "threshold", 0.5), expected)


def test_random_k_keeps_a_part_of_each_vector_and_favours_no_place():
    array = hidden(1, 2000, 100)
    result = received(array, "random-k")
    kept = result != 0
    np.testing.assert_array_equal(result[kept], np.array(array)[kept])
    assert (kept.sum(-1) == 25).all()
    np.testing.assert_allclose(kept.mean(1), 0.25, atol=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_a_vector_arrives_the_same_in_any_batch_and_chunk(kind):
    array = hidden(3, 5, 100)
    together = received(array, kind)
    np.testing.assert_array_equal(received(array[1:2, 2:4], kind), together[1:2, 2:4])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [mx.float32, mx.float16, mx.bfloat16])
def test_zeros_and_the_largest_activations_stay_finite(kind, dtype):
    assert not received(mx.zeros((1, 2, 64), dtype), kind).any()
    assert np.isfinite(received(mx.array([[[60000, -60000] * 32]]).astype(dtype), kind)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_any_layer_output_fits_a_frame_and_keeps_its_integers(kind):
    numbers, flags = mx.arange(24).reshape(1, 3, 8), mx.array([True, False])
    arrays = [numbers, hidden(4, 1, 3, 40), flags, hidden(1, 3), *[hidden(1, 1, 8)] * 100]
    compression = Compression(kind=kind)
    sent = compress(arrays, compression)
    assert len(sent) <= 255
    assert all(str(array.dtype).rpartition(".")[2] in ITEM_BYTES for array in sent)
    back = expand(sent, compression)
    assert [array.shape for array in back] == [array.shape for array in arrays]
    assert back[0] is numbers
    assert back[2] is flags
    assert expand(compress([], compression), compression) == []


@pytest.mark.parametrize(
    ("kind", "bits"),
    [("16-bit", 16), ("8-bit", 10), ("4-bit", 6), ("top-k", 9), ("random-k", 8), ("threshold", 27)],
)
def test_each_kind_takes_its_bits_for_a_value(kind, bits):
    array = hidden(1, 16, 1024)
    sent = compress([array], Compression(kind=kind))
    assert 8 * sum(part.nbytes for part in sent) / array.size == pytest.approx(bits, rel=0.02)

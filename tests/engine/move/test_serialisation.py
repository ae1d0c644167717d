import mlx.core as mx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlx_lm.models.cache import KVCache, RotatingKVCache

from thunderloom.engine.loop.frame import FrameError
from thunderloom.engine.move.serialisation import deserialise, serialise


def filled(leaf, dtype=mx.bfloat16):
    leaf.step = 4
    keys = mx.arange(12).reshape(1, 2, 3, 2).astype(dtype)
    leaf.update_and_fetch(keys, -keys)
    return leaf


PAYLOAD = serialise([[filled(KVCache()), None]])


def test_a_leaf_arrives_as_it_left():
    sent = filled(RotatingKVCache(max_size=8))
    ((leaf, nothing),) = deserialise(serialise([[sent, None]]), [RotatingKVCache(max_size=8)])
    assert (type(leaf), leaf.offset, leaf.max_size, nothing) == (RotatingKVCache, 3, 8, None)
    assert leaf.values.dtype == mx.bfloat16
    assert mx.array_equal(leaf.values, sent.values)


def test_an_empty_mask_keeps_its_type():
    (mask,) = deserialise(serialise([mx.zeros((1, 0), mx.bool_)]), [])
    assert (mask.shape, mask.dtype) == ((1, 0), mx.bool_)


def test_a_payload_cannot_ask_for_a_class_that_the_model_does_not_use():
    with pytest.raises(FrameError, match="KVCache"):
        deserialise(PAYLOAD, [RotatingKVCache(max_size=8)])


@given(st.integers(0, len(PAYLOAD) - 1))
def test_a_truncated_payload_is_refused(size):
    with pytest.raises(FrameError):
        deserialise(PAYLOAD[:size], [KVCache()])


@given(st.lists(st.integers(-(1 << 70), 1 << 70) | st.floats() | st.text(max_size=2), max_size=3))
def test_a_shape_cannot_claim_more_than_the_payload_holds(shape):
    with pytest.raises(FrameError):
        deserialise(serialise({"dtype": "float32", "shape": [*shape, -7]}), [])


def test_a_shape_with_text_in_it_is_refused_before_it_is_multiplied():
    with pytest.raises(FrameError, match="only integers"):
        deserialise(serialise({"dtype": "float32", "shape": ["ab", 1000]}), [])

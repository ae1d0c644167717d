import io
import struct
import tracemalloc
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from thunderloom.domain.tuning import Compression
from thunderloom.engine.loop.channel import MAX_FRAME_BYTES, MIN_HEAD_BYTES, Channel
from thunderloom.engine.loop.frame import (
    FrameError,
    Lap,
    Park,
    Ping,
    RankTiming,
    Tensor,
    decode,
    encode,
)
from thunderloom.engine.loop.step import Open, Split, Step

LAP = Lap(
    Step(
        (Open(cache=3, length=70_000, blocks=(4, 5)), Split(cache=1, into={7: (0, 2)})),
        cache=-3,
        tokens=((1, 200_000), (3, 4)),
        needs_logits=True,
        compression=Compression(kind="top-k", amount=0.1),
    ),
    number=2,
    tensors=(Tensor("bfloat16", (1, 2, 3), bytes(range(12))), Tensor("int32", (), b"abcd")),
    timings=(RankTiming(0.5, 0.25, 8.0, 1 << 40, 0),),
    notice_hops=2,
    is_timed=True,
)


@pytest.mark.parametrize("frame", [LAP, Park(9), Ping(), Ping(is_large=True)])
def test_a_frame_survives_its_bytes_and_no_other_length_passes(frame):
    data = encode(frame)
    assert decode(data) == frame
    for wrong in [*(data[:size] for size in range(len(data))), data + b"\0"]:
        with pytest.raises(FrameError):
            decode(wrong)


@given(st.integers(0, len(encode(LAP)) - 1), st.integers(0, 255))
def test_a_damaged_frame_is_refused_or_is_still_a_whole_frame(position, value):
    data = bytearray(encode(LAP))
    data[position] = value
    with suppress(FrameError):
        again = encode(decode(bytes(data)))
        assert encode(decode(again)) == again


@given(st.integers(0, len(encode(LAP))), st.binary(max_size=16) | st.just(b"\xff" * 8))
def test_a_frame_s_claims_take_no_memory_that_its_bytes_do_not(position, claim):
    data = bytearray(encode(LAP))
    data[position : position + len(claim)] = claim
    tracemalloc.start()
    try:
        with suppress(FrameError):
            decode(bytes(data))
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@given(st.integers(0, 600) | st.integers(MAX_FRAME_BYTES + 1, 2**32 - 1), st.binary(max_size=600))
def test_noise_on_a_wire_is_refused_before_much_is_read(length, noise):
    stream = io.BytesIO(struct.pack("<QI", 0, length) + b"\1" + noise)

    class Wire:
        def await_data(self):
            return False

        def receive(self, size):
            assert size <= 600
            return stream.read(size).ljust(size, b"\xff")

    with pytest.raises(FrameError):
        Channel(Wire()).receive()


@pytest.mark.parametrize(
    ("sequence", "length", "message"), [(1, 9, "expected frame 0"), (0, 2**31, "limit")]
)
def test_a_head_out_of_turn_or_too_large_is_refused(sequence, length, message):
    class Wire:
        def await_data(self):
            return False

        def receive(self, size):
            return struct.pack("<QI", sequence, length).ljust(MIN_HEAD_BYTES)

    with pytest.raises(FrameError, match=message):
        Channel(Wire()).receive()

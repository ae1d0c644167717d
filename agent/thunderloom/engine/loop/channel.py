"""Sends and receives frames between ring neighbours, and times and counts them.

Each send matches one receive of the same size, as RDMA requires: first a head whose size both ends
know, and then any remainder. Once decode frames repeat in size, singly or in pairs, the head takes
that size. So in steady decoding each frame or advance notice takes one send.
"""

import struct
from collections import deque
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

from thunderloom.engine.loop.frame import Frame, FrameError, Lap, RankTiming, decode, encode

MIN_HEAD_BYTES, MAX_HEAD_BYTES = 256, 1 << 16
MAX_FRAME_BYTES = 1 << 30

_PREFIX = struct.Struct("<QI")  # sequence number, frame length


class Wire(Protocol):
    """The transport to a rank's two neighbours. A send may block until its receive is posted."""

    def send(self, data: bytes) -> None:
        """Send to the next rank."""

    def await_data(self) -> bool:
        """Sleep until the previous rank has begun to send. False if the transport cannot tell."""

    def receive(self, size: int) -> bytes:
        """Receive from the previous rank."""

    def take_counts(self) -> tuple[int, int]:
        """Bytes received from the previous and from the next rank since the last call."""


@dataclass(frozen=True)
class Arrival:
    frame: Frame
    wait_ms: float = 0.0
    transfer_ms: float = 0.0


class _Direction:
    """The frame count and recent frame sizes, which both ends of a link track alike."""

    def __init__(self) -> None:
        self.count = 0
        self._sizes = deque([0] * 4, maxlen=4)

    @property
    def head_bytes(self) -> int:
        earlier, _, size, _ = self._sizes
        repeats = size == earlier and MIN_HEAD_BYTES < size <= MAX_HEAD_BYTES
        return size if repeats else MIN_HEAD_BYTES

    def note(self, frame: Frame, size: int) -> None:
        self.count += 1
        decodes = isinstance(frame, Lap) and all(len(row) == 1 for row in frame.step.tokens[:1])
        self._sizes.append(size if decodes else 0)


class Channel:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._sent, self._received = _Direction(), _Direction()

    def send(self, frame: Frame) -> None:
        body, head_bytes = encode(frame), self._sent.head_bytes
        data = _PREFIX.pack(self._sent.count, len(body)) + body
        self._sent.note(frame, len(data))
        self._wire.send(data[:head_bytes].ljust(head_bytes))
        if len(data) > head_bytes:
            self._wire.send(data[head_bytes:])

    def receive(self) -> Arrival:
        asked = perf_counter()
        can_tell = self._wire.await_data()
        begun = perf_counter()
        data = self._wire.receive(self._received.head_bytes)
        begun = begun if can_tell else perf_counter()
        sequence, length = _PREFIX.unpack_from(data)
        if sequence != self._received.count:
            raise FrameError(
                f"expected frame {self._received.count}, but received frame {sequence}"
            )
        if length > MAX_FRAME_BYTES:
            raise FrameError(f"a frame of {length} bytes is over the limit of {MAX_FRAME_BYTES}")
        size = _PREFIX.size + length
        if size > len(data):
            data += self._wire.receive(size - len(data))
        frame = decode(data[_PREFIX.size : size])
        self._received.note(frame, size)
        return Arrival(frame, (begun - asked) * 1000, (perf_counter() - begun) * 1000)

    def timing(self, arrival: Arrival, compute_ms: float, gauges: tuple[int, float]) -> RankTiming:
        counts = self._wire.take_counts()
        return RankTiming(arrival.wait_ms, arrival.transfer_ms, compute_ms, *counts, *gauges)

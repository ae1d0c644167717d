"""Sends and receives frames between ring neighbours, and times and counts them.

Each send matches one receive of the same size, as RDMA requires: first a head whose size both ends
know, and then any remainder. Once decode frames repeat in size, singly or in pairs, the head takes
that size. So in steady decoding each frame or advance notice takes one send.
"""

import struct
from collections import deque
from dataclasses import dataclass
from time import perf_counter
from typing import Literal, Protocol

from thunderloom.engine.loop.frame import Frame, FrameError, Lap, Ping, RankTiming, decode, encode

MIN_HEAD_BYTES, MAX_HEAD_BYTES = 256, 1 << 16
MAX_FRAME_BYTES = 1 << 30

_PREFIX = struct.Struct("<QI")  # sequence number, frame length
_PROBES = {False: bytes(MIN_HEAD_BYTES), True: bytes(32 << 10)}  # by `Ping.is_large`

Side = Literal["left", "right"]  # the previous rank, and the next


class Wire(Protocol):
    """The transport to a rank's two neighbours. A send may block until its receive is posted."""

    def send(self, data: bytes, side: Side = "right") -> None: ...

    def await_data(self, side: Side = "left") -> bool:
        """Sleep until that rank has begun to send. False if the transport cannot tell."""

    def receive(self, size: int, side: Side = "left") -> bytes: ...


@dataclass(frozen=True)
class Arrival:
    frame: Frame
    wait_ms: float = 0.0
    transfer_ms: float = 0.0
    size_bytes: int = 0
    rtt_ms: float = 0.0

    def timing(self, compute_ms: float) -> RankTiming:
        times_ms = self.wait_ms, self.transfer_ms, compute_ms
        return RankTiming(*times_ms, self.size_bytes, 0, rtt_ms=self.rtt_ms)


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
        if isinstance(frame, Ping):
            return
        decodes = isinstance(frame, Lap) and all(len(row) == 1 for row in frame.step.tokens[:1])
        self._sizes.append(size if decodes else 0)


class Channel:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire
        self._sent, self._received = _Direction(), _Direction()
        self._rtt_ms = 0.0
        self._notice_bytes = 0  # counted with the lap that they announce

    def send(self, frame: Frame) -> None:
        body, head_bytes = encode(frame), self._sent.head_bytes
        data = _PREFIX.pack(self._sent.count, len(body)) + body
        self._sent.note(frame, len(data))
        self._wire.send(data[:head_bytes].ljust(head_bytes))
        if len(data) > head_bytes:
            self._wire.send(data[head_bytes:])
        if isinstance(frame, Ping):
            self._wire.await_data("right")
            self._wire.send(self._wire.receive(len(_PROBES[frame.is_large]), "right"))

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
        wait_ms, transfer_ms = (begun - asked) * 1000, (perf_counter() - begun) * 1000
        if isinstance(frame, Ping):
            self._time_round_trip(_PROBES[frame.is_large])
        size_bytes = len(data) + self._notice_bytes
        self._notice_bytes = size_bytes if isinstance(frame, Lap) and frame.is_notice else 0
        return Arrival(frame, wait_ms, transfer_ms, size_bytes, self._rtt_ms)

    def _time_round_trip(self, probe: bytes) -> None:
        """The receiver of a ping does the timing, since only then are both ends surely awake."""
        started = perf_counter()
        self._wire.send(probe, "left")
        self._wire.await_data()
        self._wire.receive(len(probe))
        self._rtt_ms = (perf_counter() - started) * 1000

"""Carries payloads of any size between ranks, while no step is in flight.

A payload goes hop by hop round the ring, and all ranks handle the payloads in the same order, one
at a time. So every send meets its receive, however little the links can buffer.
"""

import struct

from thunderloom.engine.loop.channel import Wire

_LENGTH = struct.Struct("<Q")
_PIECE_BYTES = 16 << 20


class RingPayloads:
    def __init__(self, wire: Wire | None, rank: int = 0, size: int = 1) -> None:
        """`wire` is None when this rank is the only one."""
        self._wire, self.rank, self.size = wire, rank, size

    def carry(self, payload: bytes, source: int, target: int) -> bytes | None:
        """Send, forward or receive. Only the source's `payload` counts, and the target gets it."""
        hop, hops = ((rank - source) % self.size for rank in (self.rank, target))
        if hop > hops:
            return None
        payload = self._receive() if hop else payload
        if hop == hops:
            return payload
        self._send(payload)
        return None

    def all_gather(self, payload: bytes) -> list[bytes]:
        """Every rank's payload, by rank."""
        gathered = []
        for source in range(self.size):
            hop = (self.rank - source) % self.size
            gathered.append(self._receive() if hop else payload)
            if hop < self.size - 1:
                self._send(gathered[-1])
        return gathered

    def _send(self, payload: bytes) -> None:
        assert self._wire
        self._wire.send(_LENGTH.pack(len(payload)))
        for start in range(0, len(payload), _PIECE_BYTES):
            self._wire.send(payload[start : start + _PIECE_BYTES])

    def _receive(self) -> bytes:
        assert self._wire
        self._wire.await_data()
        (size,) = _LENGTH.unpack(self._wire.receive(_LENGTH.size))
        starts = range(0, size, _PIECE_BYTES)
        return b"".join(self._wire.receive(min(_PIECE_BYTES, size - start)) for start in starts)

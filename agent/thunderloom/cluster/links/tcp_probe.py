"""Measures a path's latency and bandwidth over plain TCP, as MLX's ring uses. Both ends block."""

import hmac
import socket
from contextlib import suppress
from statistics import median
from time import perf_counter

_PINGS = 9
_RAMP_S, _WINDOW_S = 0.05, 0.2  # TCP's slow start and a shaper's burst both end within the ramp
_DEADLINE_S = 5.0
_CONNECT_S = 1.5
_BLOCK_BYTES = 1 << 20


def receive_probe(listener: socket.socket, secret: bytes) -> tuple[float, int]:
    """Echo the pings, then return the bytes received per second and the bytes counted."""
    listener.settimeout(2 * _CONNECT_S)
    with listener.accept()[0] as peer:
        _prepare(peer)
        with peer.makefile("rb", buffering=0) as stream:
            if not hmac.compare_digest(stream.read(len(secret)) or b"", secret):
                raise ConnectionError("the probe's caller sent the wrong secret")
        for _ in range(_PINGS + 1):
            peer.sendall(b".")
            peer.recv(1)
        block = bytearray(_BLOCK_BYTES)
        _drain(peer, block, _RAMP_S)
        return _drain(peer, block, _WINDOW_S)


def send_probe(address: str, secret: bytes) -> tuple[float, str]:
    """Return the round-trip time in milliseconds, and the local address that the system chose."""
    host, _, port = address.rpartition(":")
    with socket.create_connection((host, int(port)), _CONNECT_S) as peer:
        _prepare(peer)
        peer.sendall(secret)
        peer.recv(1)
        trips = []
        for _ in range(_PINGS):
            started = perf_counter()
            peer.sendall(b".")
            if not peer.recv(1):
                raise ConnectionError("the other end closed the probe")
            trips.append((perf_counter() - started) * 1000)
        local_address = peer.getsockname()[0]
        block, deadline = bytes(_BLOCK_BYTES), perf_counter() + _DEADLINE_S
        with suppress(OSError):  # the receiver hangs up once it has seen enough
            while perf_counter() < deadline:
                peer.sendall(block)
    return median(trips), local_address


def _prepare(peer: socket.socket) -> None:
    peer.settimeout(_DEADLINE_S)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _drain(peer: socket.socket, block: bytearray, duration_s: float) -> tuple[float, int]:
    started, total = perf_counter(), 0
    while (elapsed := perf_counter() - started) < duration_s:
        if not (size := peer.recv_into(block)):
            raise ConnectionError("the other end closed the probe")
        total += size
    return total / elapsed, total

"""The communicator: this rank's end of an `mlx.distributed` group, over TCP or RDMA."""

import hmac
import json
import os
import select
import signal
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import mlx.core as mx
import numpy as np
import psutil

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.transport import JacclConfig, TransportKind
from thunderloom.engine.loop.channel import Side

_JOIN_S = 45  # MLX retries a connection for 31 s, but would wait for one for ever


class LinkError(Exception):
    """A neighbouring rank disconnected, or failed authentication."""


def reserve_port(address: str) -> socket.socket:
    """Bind a free port without listening: the first connection to it becomes the neighbour."""
    reserved = socket.socket()
    reserved.bind((address, 0))
    return reserved


class Communicator:
    """All communication goes through one thread and the CPU stream."""

    def __init__(
        self,
        rank: int,
        addresses: Sequence[str],
        fabric: JacclConfig | None = None,
        largest_send_bytes: int = 1 << 24,
    ) -> None:
        """A message goes in pieces of `largest_send_bytes`, up to which the ring is proved."""
        self.largest_send_bytes = largest_send_bytes
        self.rank, self.size = rank, len(addresses)
        self.left, self.right = (rank - 1) % self.size, (rank + 1) % self.size
        self.kind: TransportKind = fabric.kind if fabric else "tcp"
        self._ranks: dict[Side, int] = {"left": self.left, "right": self.right}
        self._sockets: dict[Side, list[int]] = {"left": [], "right": []}
        self.renew_deadline()
        if fabric:
            self.mlx_group = _join_fabric(rank, addresses[rank], fabric)
        else:
            self.mlx_group = _join_ring(rank, addresses)
            self._sockets = _ring_sockets(port=int(addresses[rank].rpartition(":")[2]))
            if self.size == 2:  # MLX then receives everything on the left-hand sockets
                self._sockets["right"] = self._sockets["left"]

    def authenticate(self, secret: str) -> None:
        """Check that the previous rank knows this epoch's secret, and prove it to the next."""

        def proof(rank: int) -> bytes:
            return hmac.digest(secret.encode(), str(rank).encode(), "sha256")

        if not hmac.compare_digest(self._pass_round(proof(self.rank)), proof(self.left)):
            raise LinkError("the process at the other end is not part of this deployment")

    def renew_deadline(self, extra_s: float = 0.0) -> None:
        """`init` holds the GIL, so only a signal can end its wait."""
        signal.alarm(_JOIN_S + round(extra_s))

    def clear_deadline(self) -> None:
        signal.alarm(0)

    def barrier(self) -> None:
        for _ in range(2):  # the first round tells only the last rank that all have arrived
            self._pass_round(b"\0")

    def send(self, data: bytes, side: Side = "right") -> None:
        whole, rank = np.frombuffer(data, np.uint8), self._ranks[side]
        for start in range(0, len(data), self.largest_send_bytes):
            piece = mx.array(whole[start : start + self.largest_send_bytes])
            _eval_transfer(mx.distributed.send(piece, rank, group=self.mlx_group, stream=mx.cpu))

    def await_data(self, side: Side = "left") -> bool:
        """Sleep on the socket, since MLX's own wait spins a core. RDMA has no socket."""
        return bool(self._sockets[side] and select.select(self._sockets[side], [], []))

    def receive(self, size: int, side: Side = "left") -> bytes:
        """Block until the data is here: Metal's watchdog kills GPU work that waits for a peer."""
        most = self.largest_send_bytes
        pieces = (self._receive(min(most, size - start), side) for start in range(0, size, most))
        return b"".join(pieces)

    def _receive(self, size: int, side: Side) -> bytes:
        array = mx.distributed.recv(
            (size,), mx.uint8, self._ranks[side], group=self.mlx_group, stream=mx.cpu
        )
        _eval_transfer(array)
        return bytes(array)

    def _pass_round(self, data: bytes) -> bytes:
        """The last rank sends first, so that no send waits on another."""
        is_last = self.right == 0
        if is_last:
            self.send(data)
        self.await_data()
        received = self.receive(len(data))
        if not is_last:
            self.send(data)
        return received


def _join_ring(rank: int, addresses: Sequence[str]) -> mx.distributed.Group:
    with _file_of(json.dumps([[address] for address in addresses])) as hosts:
        os.environ.update(MLX_RANK=str(rank), MLX_HOSTFILE=hosts)
        try:
            return mx.distributed.init(strict=True, backend="ring")
        except RuntimeError as error:
            raise LinkError(str(error)) from error


def _join_fabric(rank: int, coordinator: str, fabric: JacclConfig) -> mx.distributed.Group:
    for name in [name for name in os.environ if name.startswith(("JACCL_", "MLX_JACCL_"))]:
        del os.environ[name]  # left in the user's shell, these would overrule ours
    with _file_of(fabric.device_file()) as devices:
        os.environ.update(fabric.environment(rank, coordinator, devices))
        try:
            return mx.distributed.init(strict=True, backend="jaccl")
        except (RuntimeError, ValueError) as error:
            cause = f"JACCL did not start: {str(error).strip().rstrip('.')}."
            raise ThunderloomError.of("worker", cause, "Turn RDMA off for this Mac.") from error


@contextmanager
def _file_of(text: str) -> Iterator[str]:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        file.write(text)
        file.flush()
        yield file.name


def _ring_sockets(port: int) -> dict[Side, list[int]]:
    """Find MLX's sockets. It accepted the previous rank's on `port`. Only MLX reads from them."""
    connections = [item for item in psutil.Process().net_connections("tcp4") if item.raddr]
    return {
        "left": [item.fd for item in connections if item.laddr.port == port],
        "right": [item.fd for item in connections if item.laddr.port != port],
    }


def _eval_transfer(transfer: mx.array) -> None:
    try:
        mx.eval(transfer)
    except RuntimeError as error:
        raise LinkError(str(error)) from error

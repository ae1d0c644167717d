"""The tensor-parallel group, and the two collectives that everything else is built from.

MLX orders operations by their inputs alone, and all members must run collectives in one order. So
each is made to depend on the one before, and the end of that chain is evaluated with every step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Literal

import mlx.core as mx

from thunderloom.engine.communicator import Communicator
from thunderloom.engine.tensor.traffic import Collective, bytes_received

Reduction = Literal["sum", "max", "min"]

# Bound here, since `equal_shares` redirects these names while mlx-lm's sharded layers run.
_ALL_GATHER = mx.distributed.all_gather
_ALL_REDUCE = {
    "sum": mx.distributed.all_sum,
    "max": mx.distributed.all_max,
    "min": mx.distributed.all_min,
}


class TensorParallelGroup(ABC):
    def __init__(self, comm: Communicator, ranks: range) -> None:
        self.rank, self.size = comm.rank - ranks.start, len(ranks)
        self._comm = comm
        self._chain: list[mx.array] = []

    @abstractmethod
    def all_reduce(self, x: mx.array, reduction: Reduction) -> mx.array:
        """Every member gets the same bits."""

    @abstractmethod
    def all_gather(self, x: mx.array, dim: int, sizes: Sequence[int]) -> mx.array:
        """Join the members' parts along `dim`, which is not negative."""

    def take_chain_end(self) -> list[mx.array]:
        """The chain's end, which the caller must evaluate. The next operation starts a new one."""
        end, self._chain = self._chain, []
        return end

    def _after_previous(self, x: mx.array, *others: mx.array) -> mx.array:
        chained: mx.array = mx.depends(x, [*others, *self._chain]) if others or self._chain else x
        return chained

    def _link(self, operation: mx.array) -> mx.array:
        self._chain = [operation]
        return operation


def make_tp_group(comm: Communicator, ranks: range) -> TensorParallelGroup:
    """MLX cannot split a group, so only a stage of all its ranks can use MLX's collectives."""
    return (CollectiveGroup if len(ranks) == comm.size else SendRecvGroup)(comm, ranks)


class CollectiveGroup(TensorParallelGroup):
    """Uses MLX's own collectives."""

    def all_reduce(self, x: mx.array, reduction: Reduction) -> mx.array:
        collective = _ALL_REDUCE[reduction]
        self._count("reduce", x)
        return self._link(
            collective(self._after_previous(x), group=self._comm.mlx_group, stream=mx.cpu)
        )

    def all_gather(self, x: mx.array, dim: int, sizes: Sequence[int]) -> mx.array:
        padding = [
            (0, max(sizes) - size if axis == dim else 0) for axis, size in enumerate(x.shape)
        ]
        padded = self._after_previous(mx.pad(x, padding)[None])
        self._count("gather", padded)
        parts = self._link(_ALL_GATHER(padded, group=self._comm.mlx_group, stream=mx.cpu))
        unpadded = [parts[(rank, *[slice(None)] * dim, slice(n))] for rank, n in enumerate(sizes)]
        return mx.concatenate(unpadded, axis=dim)

    def _count(self, collective: Collective, own: mx.array) -> None:
        self._comm.count(*bytes_received(self._comm.kind, collective, self.size, own.nbytes))


class SendRecvGroup(TensorParallelGroup):
    """Uses sends and receives: folds from first member to last, and passes the result back."""

    def all_reduce(self, x: mx.array, reduction: Reduction) -> mx.array:
        combine = {"sum": mx.add, "max": mx.maximum, "min": mx.minimum}[reduction]
        return self._fold(x, lambda left: combine(left, x, stream=mx.cpu), x.shape, x.shape)

    def all_gather(self, x: mx.array, dim: int, sizes: Sequence[int]) -> mx.array:
        def shape(size: int) -> tuple[int, ...]:
            return (*x.shape[:dim], size, *x.shape[dim + 1 :])

        def append(left: mx.array) -> mx.array:
            return mx.concatenate([left, x], axis=dim, stream=mx.cpu)

        return self._fold(x, append, shape(sum(sizes[: self.rank])), shape(sum(sizes)))

    def _fold(
        self,
        x: mx.array,
        combine: Callable[[mx.array], mx.array],
        left_shape: tuple[int, ...],
        whole_shape: tuple[int, ...],
    ) -> mx.array:
        comm, first, last = self._comm, self.rank == 0, self.rank == self.size - 1
        if not first:
            left = self._receive(left_shape, x, comm.left)
            comm.count(left_bytes=left.nbytes)
            x = combine(left)
        if not last:
            self._send(x, comm.right)
            x = self._receive(whole_shape, x, comm.right)
            comm.count(right_bytes=x.nbytes)
        if not first:
            x = self._send(x, comm.left)
        return x

    def _send(self, x: mx.array, rank: int) -> mx.array:
        ordered = self._after_previous(x)
        return self._link(
            mx.distributed.send(ordered, rank, group=self._comm.mlx_group, stream=mx.cpu)
        )

    def _receive(self, shape: tuple[int, ...], after: mx.array, rank: int) -> mx.array:
        """A receive has no input to wait for. MLX runs it last among those that `depends` lists."""
        received = mx.distributed.recv(
            shape, after.dtype, rank, group=self._comm.mlx_group, stream=mx.cpu
        )
        return self._link(self._after_previous(received, after))

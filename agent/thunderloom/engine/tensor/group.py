"""The tensor-parallel group, and the two collectives that everything else is built from.

MLX orders operations by their inputs alone, and all members must run collectives in one order. So
each is made to depend on the one before, and the end of that chain is evaluated with every step.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from math import prod
from typing import Literal

import mlx.core as mx

from thunderloom.engine.communicator import Communicator
from thunderloom.engine.tensor.traffic import Collective, Received, bytes_received

Reduction = Literal["sum", "max", "min"]
Interceptor = Callable[[mx.array, Callable[[], mx.array]], mx.array]  # gets a collective's input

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
        self._interceptor: Interceptor | None = None
        self.reset_counts()

    def all_reduce(self, x: mx.array, reduction: Reduction) -> mx.array:
        """Every member gets the same bits."""
        return self._run(x, partial(self._all_reduce, x, reduction))

    def all_gather(self, x: mx.array, dim: int, sizes: Sequence[int]) -> mx.array:
        """Join the members' parts along `dim`, which is not negative."""
        return self._run(x, partial(self._all_gather, x, dim, sizes))

    @contextmanager
    def intercepted(self, interceptor: Interceptor) -> Iterator[None]:
        self._interceptor = interceptor
        try:
            yield
        finally:
            self._interceptor = None

    def reset_counts(self) -> None:
        """Every member counts for all, since only the last one reports after the step."""
        self.collectives = 0
        self._received = [[0, 0] for _ in range(self.size)]

    @property
    def received(self) -> list[Received]:
        """The bytes that each member has received in collectives."""
        return [Received(*counts) for counts in self._received]

    @abstractmethod
    def _all_reduce(self, x: mx.array, reduction: Reduction) -> mx.array: ...

    @abstractmethod
    def _all_gather(self, x: mx.array, dim: int, sizes: Sequence[int]) -> mx.array: ...

    def _run(self, x: mx.array, collective: Callable[[], mx.array]) -> mx.array:
        self.collectives += 1
        return self._interceptor(x, collective) if self._interceptor else collective()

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

    def _all_reduce(self, x: mx.array, reduction: Reduction) -> mx.array:
        collective = _ALL_REDUCE[reduction]
        self._count("reduce", x)
        return self._link(
            collective(self._after_previous(x), group=self._comm.mlx_group, stream=mx.cpu)
        )

    def _all_gather(self, x: mx.array, dim: int, sizes: Sequence[int]) -> mx.array:
        padding = [
            (0, max(sizes) - size if axis == dim else 0) for axis, size in enumerate(x.shape)
        ]
        padded = self._after_previous(mx.pad(x, padding)[None])
        self._count("gather", padded)
        parts = self._link(_ALL_GATHER(padded, group=self._comm.mlx_group, stream=mx.cpu))
        unpadded = [parts[(rank, *[slice(None)] * dim, slice(n))] for rank, n in enumerate(sizes)]
        return mx.concatenate(unpadded, axis=dim)

    def _count(self, collective: Collective, own: mx.array) -> None:
        left_bytes, right_bytes = bytes_received(self._comm.kind, collective, self.size, own.nbytes)
        for counts in self._received:
            counts[0] += left_bytes
            counts[1] += right_bytes


class SendRecvGroup(TensorParallelGroup):
    """Uses sends and receives: folds from first member to last, and passes the result back."""

    def _all_reduce(self, x: mx.array, reduction: Reduction) -> mx.array:
        combine = {"sum": mx.add, "max": mx.maximum, "min": mx.minimum}[reduction]
        self._count([x.nbytes] * self.size)
        return self._fold(x, lambda left: combine(left, x, stream=mx.cpu), x.shape, x.shape)

    def _all_gather(self, x: mx.array, dim: int, sizes: Sequence[int]) -> mx.array:
        def shape(size: int) -> tuple[int, ...]:
            return (*x.shape[:dim], size, *x.shape[dim + 1 :])

        def append(left: mx.array) -> mx.array:
            return mx.concatenate([left, x], axis=dim, stream=mx.cpu)

        self._count([x.itemsize * prod(shape(size)) for size in accumulate(sizes)])
        return self._fold(x, append, shape(sum(sizes[: self.rank])), shape(sum(sizes)))

    def _count(self, folded_bytes: Sequence[int]) -> None:
        """`folded_bytes` is the size of the result once each member has added its part."""
        for rank, size in enumerate(folded_bytes[:-1]):
            self._received[rank + 1][0] += size
            self._received[rank][1] += folded_bytes[-1]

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
            x = combine(left)
        if not last:
            self._send(x, comm.right)
            x = self._receive(whole_shape, x, comm.right)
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

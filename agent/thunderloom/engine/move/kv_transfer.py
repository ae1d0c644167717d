"""Transfers each layer's KV cache to the ranks that will hold it."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import mlx.core as mx

from thunderloom.engine.kv.snapshot import Column, KVSnapshot
from thunderloom.engine.loop.channel import Wire
from thunderloom.engine.loop.payloads import RingPayloads
from thunderloom.engine.move.serialisation import deserialise, serialise
from thunderloom.engine.split.cache_layout import CacheLayout, LeafId, copy_leaf
from thunderloom.engine.split.layer_output import arrays_in
from thunderloom.planner.resharding import HeadTransfer


class KVTransfer:
    def __init__(
        self,
        wire: Wire,
        rank: int,
        size: int,
        old_snapshots: Mapping[int, KVSnapshot],
        layouts: Mapping[int, CacheLayout],
    ) -> None:
        """Both mappings are by lap: this rank's old KV snapshots, and its new cache layouts."""
        self._ring = RingPayloads(wire, rank, size)
        self._old_snapshots = old_snapshots
        self._layouts = layouts
        self._arrived: dict[int, dict[LeafId, Column]] = {lap: {} for lap in layouts}

    def transfer_layer(self, slots: frozenset[int], transfers: Iterable[HeadTransfer]) -> None:
        """Transfer one layer's caches, and free this rank's old copy of them."""
        pieces: dict[int, list[list[Column]]] = {}  # by lap
        for transfer in transfers:
            if (piece := self._handle(transfer, slots)) is not None:
                pieces.setdefault(transfer.target.lap, []).append(piece)
        for snapshot in self._old_snapshots.values():
            for leaf_id in _in_slots(slots, snapshot.columns):
                del snapshot.columns[leaf_id]
        for lap, parts in pieces.items():
            columns = list(map(_join_heads, *parts))
            self._arrived[lap].update(
                zip(_in_slots(slots, self._layouts[lap].leaf_ids), columns, strict=True)
            )

    def snapshot(self, lap: int) -> KVSnapshot:
        """Call after the last layer. Dummies and unused caches have stayed on this rank."""
        snapshot = self._old_snapshots[lap]
        snapshot.columns |= self._arrived.pop(lap)
        return snapshot

    def _handle(self, transfer: HeadTransfer, slots: frozenset[int]) -> list[Column] | None:
        """Send, forward or receive one piece. Return it if this rank is its target."""
        source, target = transfer.source, transfer.target
        payload = b""
        if source.rank == self._ring.rank:
            held = self._old_snapshots[source.lap].columns
            piece = [_slice_heads(held[leaf_id], transfer) for leaf_id in _in_slots(slots, held)]
            if target.rank == source.rank:
                return piece
            payload = serialise(piece)
        if (arrived := self._ring.carry(payload, source.rank, target.rank)) is None:
            return None
        received: list[Column] = deserialise(arrived, self._layouts[target.lap].templates)
        return received


def _in_slots(slots: frozenset[int], leaf_ids: Iterable[LeafId]) -> list[LeafId]:
    return [leaf_id for leaf_id in leaf_ids if leaf_id.slot in slots]


def _slice_heads(column: Column, transfer: HeadTransfer) -> Column:
    held, wanted = transfer.source.heads, transfer.heads
    if wanted == held:
        return column
    span = slice(wanted.start - held.start, wanted.stop - held.start)

    def cut(arrays: list[mx.array]) -> mx.array:
        (array,) = arrays
        if array.shape[1] != len(held):
            raise ValueError(f"a cache has {array.shape[1]} KV heads, not {len(held)}")
        return mx.contiguous(array[:, span])

    return _combined(cut, [column])


def _join_heads(*columns: Column) -> Column:
    if len(columns) == 1:
        return columns[0]
    return _combined(lambda arrays: mx.concatenate(arrays, axis=1), columns)


def _combined(combine: Callable[[list[mx.array]], mx.array], columns: Sequence[Column]) -> Column:
    """The result is evaluated, so that its sources can be freed."""
    result = []
    for leaves in zip(*columns, strict=True):
        leaf = copy_leaf(leaves[0])
        if getattr(leaf, "keys", None) is not None:
            leaf.keys = combine([each.keys for each in leaves])
            leaf.values = combine([each.values for each in leaves])
        result.append(leaf)
    mx.eval(list(arrays_in(result)))
    return result

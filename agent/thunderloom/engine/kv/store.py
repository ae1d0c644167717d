"""The KV store: one stage's running caches and prefix cache, under ids that the leader assigns."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, assert_never

import mlx.core as mx

from thunderloom.engine.kv.batches import merge_leaves, split_leaves
from thunderloom.engine.kv.blocks import Block, copy_blocks, fill_from_blocks, leaves_of_block
from thunderloom.engine.kv.quantised import QuantisedCache, has_quantised_attention
from thunderloom.engine.kv.retraction import retract_leaves
from thunderloom.engine.kv.snapshot import Entry, KVSnapshot, pack_columns
from thunderloom.engine.kv.states import State, copy_state
from thunderloom.engine.loop import step
from thunderloom.engine.split.cache_layout import copy_leaf
from thunderloom.engine.split.model_shard import ModelShard
from thunderloom.engine.split.recording import Recording
from thunderloom.engine.split.stage_cache import StageCache


class KVStore:
    """One stage's caches, blocks and states, changed only as the leader's operations say."""

    def __init__(self, model_shard: ModelShard, block_tokens: int, kv_bits: int | None) -> None:
        self.on_save: Callable[[StageCache, step.Save], None] = lambda cache, operation: None
        self._layout = model_shard.layout
        self._block_tokens = block_tokens
        direct = has_quantised_attention(model_shard.own_layers)
        self._wrap = partial(QuantisedCache, bits=kv_bits, direct=direct) if kv_bits else None
        self._caches: dict[int, StageCache] = {}
        self._blocks: dict[int, Block] = {}
        self._states: dict[int, State] = {}
        # Ids, since an array referenced here could be neither freed nor written in place.
        self._new_caches: set[int] = set()
        self._new_blocks: set[int] = set()
        self._new_states: set[int] = set()

    @property
    def nbytes(self) -> int:
        kept: list[Block | State] = [*self._blocks.values(), *self._states.values()]
        running = sum(cache.nbytes for cache in self._caches.values())
        return running + sum(array.nbytes for copy in kept for array in copy.arrays)

    def cache(self, number: int) -> StageCache:
        return self._caches[number]

    def apply(self, operation: step.Operation) -> None:
        """Apply one of the leader's operations, lazily."""
        match operation:
            case step.Open():
                self._open(operation)
            case step.Close():
                del self._caches[operation.cache]
            case step.KeepBlocks():
                self._keep_blocks(operation)
            case step.KeepState():
                self._states[operation.state] = copy_state(self._sequence(operation.cache))
                self._new_states.add(operation.state)
            case step.Evict():
                for number in operation.blocks:
                    del self._blocks[number]
                for number in operation.states:
                    del self._states[number]
            case step.Merge():
                self._merge(operation)
            case step.Split():
                self._split(operation)
            case step.Mark():
                self._sequence(operation.cache).mark()
            case step.Rewind():
                self._sequence(operation.cache).rewind(operation.length)
            case step.Record():
                self._caches[operation.cache].recording = Recording()
            case step.Retract():
                self._retract(operation)
            case step.Save():
                self.on_save(self._sequence(operation.cache), operation)
            case _:
                assert_never(operation)

    def replace(self, number: int, leaves: list[Any], length: int) -> None:
        self._add(number, leaves, [length])
        mx.eval(self.take_unevaluated())

    def take_unevaluated(self) -> list[mx.array]:
        """The arrays that operations made since the last call. Call after the forward pass."""
        arrays: list[mx.array] = []
        for number in self._new_caches:
            arrays += self._caches[number].arrays() if number in self._caches else ()
        for number in self._new_blocks:
            arrays += self._blocks[number].arrays if number in self._blocks else ()
        for number in self._new_states:
            arrays += self._states[number].arrays if number in self._states else ()
        self._new_caches, self._new_blocks, self._new_states = set(), set(), set()
        return arrays

    def clear(self) -> None:
        for held in (self._caches, self._blocks, self._states):
            held.clear()

    def take_snapshot(self) -> KVSnapshot:
        """Move everything into a snapshot, and leave the store empty."""
        contents: list[tuple[Entry, dict[int, Any]]] = []
        for number, cache in self._caches.items():
            contents.append((Entry("cache", number, cache.lengths), dict(enumerate(cache.leaves))))
        for number, block in self._blocks.items():
            leaves = leaves_of_block(block, self._layout)
            contents.append((Entry("block", number, [block.tokens]), leaves))
        for number, state in self._states.items():
            contents.append((Entry("state", number, [state.length]), state.leaves))
        self.clear()
        columns = pack_columns(self._layout, [leaves for _, leaves in contents])
        return KVSnapshot([entry for entry, _ in contents], columns)

    def restore_snapshot(self, snapshot: KVSnapshot) -> None:
        """Consume the snapshot an entry at a time, so that little is ever in memory twice."""
        columns = [snapshot.columns[leaf_id] for leaf_id in self._layout.leaf_ids]
        snapshot.columns.clear()
        for kind, number, lengths in snapshot.items:
            leaves = [column.pop(0) for column in columns]
            if kind == "cache":
                self._add(number, leaves, lengths)
            elif kind == "block":
                (self._blocks[number],) = copy_blocks(
                    leaves, self._layout.full_attention_leaves, [range(*lengths)]
                )
                self._new_blocks.add(number)
            else:
                kept = {at: leaves[at] for at in self._layout.stateful_leaves}
                self._states[number] = State(lengths[0], kept)
                self._new_states.add(number)
            mx.eval(self.take_unevaluated())

    def _open(self, operation: step.Open) -> None:
        leaves = self._layout.new_leaves()
        if operation.length and self._layout.full_attention_leaves:
            blocks = [self._blocks[number] for number in operation.blocks]
            if (held := sum(block.tokens for block in blocks)) < operation.length:
                raise ValueError(
                    f"blocks of {held} tokens cannot open a cache of {operation.length}"
                )
            fill_from_blocks(leaves, blocks, operation.length)
        if operation.length and self._layout.stateful_leaves:
            state = None if operation.state is None else self._states[operation.state]
            if state is None or state.length != operation.length:
                raise ValueError(
                    f"a cache of {operation.length} tokens needs the state at that length"
                )
            for at, leaf in state.leaves.items():
                leaves[at] = copy_leaf(leaf)
        self._add(operation.cache, leaves, [operation.length])

    def _keep_blocks(self, operation: step.KeepBlocks) -> None:
        cache, size = self._sequence(operation.cache), self._block_tokens
        starts = range(operation.start, operation.stop, size)
        if operation.stop > cache.length or len(starts) != len(operation.blocks):
            raise ValueError(f"a cache of {cache.length} tokens cannot {operation!r}")
        if spans := [range(start, min(start + size, operation.stop)) for start in starts]:
            blocks = copy_blocks(cache.leaves, self._layout.full_attention_leaves, spans)
            self._blocks.update(zip(operation.blocks, blocks, strict=True))
            self._new_blocks.update(operation.blocks)
            self._new_caches.add(operation.cache)

    def _merge(self, operation: step.Merge) -> None:
        caches = [self._caches.pop(number) for number in operation.caches]
        leaves = merge_leaves(caches) if len(caches) > 1 else caches[0].leaves
        self._add(operation.into, leaves, [length for cache in caches for length in cache.lengths])

    def _split(self, operation: step.Split) -> None:
        batch = self._caches.pop(operation.cache)
        lengths, parts = batch.lengths, split_leaves(batch, list(operation.into.values()))
        for (number, rows), leaves in zip(operation.into.items(), parts, strict=True):
            self._add(number, leaves, [lengths[row] for row in rows])

    def _retract(self, operation: step.Retract) -> None:
        cache, counts = self._caches[operation.cache], operation.counts
        if any(counts):
            lengths = [length - count for length, count in zip(cache.lengths, counts, strict=True)]
            self._add(operation.cache, retract_leaves(cache, counts), lengths)
        cache.recording = None

    def _add(self, number: int, leaves: list[Any], lengths: Sequence[int]) -> None:
        self._caches[number] = StageCache(self._layout, leaves, lengths, self._wrap)
        self._new_caches.add(number)

    def _sequence(self, number: int) -> StageCache:
        cache = self._caches[number]
        if (rows := len(cache.lengths)) > 1:
            raise ValueError(f"cache {number} is a batch of {rows} rows, not one sequence")
        return cache

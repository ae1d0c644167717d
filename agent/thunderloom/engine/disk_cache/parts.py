"""A stage's cache as named parts, one for each cache of each layer, and back again.

A name holds no cut point, so any plan can use the part. In a tensor stage it has the shares.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import mlx.core as mx

from thunderloom.engine.disk_cache.index import SEGMENT_TOKENS
from thunderloom.engine.kv.states import copy_state
from thunderloom.engine.move.serialisation import deserialise, serialise_each
from thunderloom.engine.split.stage_cache import StageCache
from thunderloom.engine.split.stage_shard import StageShard


class StageParts:
    def __init__(self, shard: StageShard) -> None:
        self._layout = layout = shard.model_shard.layout
        names = {
            at: f"{leaf.slot}.{leaf.at}{shard.share_name}"
            for at, leaf in enumerate(layout.leaf_ids)
            if leaf.slot is not None
        }
        # The index of each part's leaf.
        self.of_segment = {names[at]: at for at in layout.full_attention_leaves if at in names}
        self.of_state = {names[at]: at for at in layout.stateful_leaves if at in names}

    def segment(self, cache: StageCache, number: int) -> dict[str, list[bytes | memoryview]]:
        span = slice(number * SEGMENT_TOKENS, (number + 1) * SEGMENT_TOKENS)
        leaves = {name: cache.leaves[at] for name, at in self.of_segment.items()}
        copies = {
            name: [a[..., span, :] for a in (leaf.keys, leaf.values) if a is not None]
            for name, leaf in leaves.items()
        }
        return serialise_each(copies)

    def state(self, cache: StageCache) -> dict[str, list[bytes | memoryview]]:
        state = copy_state(cache)
        return serialise_each({name: state.leaves[at] for name, at in self.of_state.items()})

    def decode(self, data: bytes) -> Any:
        return deserialise(data, self._layout.templates)

    def leaves(
        self, cache: StageCache, first: int, count: int, parts: Mapping[str, list[Any]]
    ) -> list[Any]:
        """The leaves after `count` segments. Those before `first` come from `cache`.

        `parts` has each one's later segments, or its state, and is emptied as it is used.
        """
        leaves, kept, length = (
            self._layout.new_leaves(),
            first * SEGMENT_TOKENS,
            count * SEGMENT_TOKENS,
        )
        for name, at in self.of_segment.items():
            segments: list[Sequence[mx.array]] = parts[name]
            if segments[0]:  # a layer that shares another's cache leaves its own empty
                old = cache.leaves[at]
                start = [[old.keys[..., :kept, :], old.values[..., :kept, :]]] if kept else []
                arrays = zip(*start, *segments, strict=True)
                leaves[at].keys, leaves[at].values = (
                    mx.concatenate(list(a), axis=2) for a in arrays
                )
                leaves[at].offset = length
                mx.eval(leaves[at].keys, leaves[at].values)
            segments.clear()
        for name, at in self.of_state.items():
            leaves[at] = parts[name].pop()
        narrow = mx.zeros((1, 1, length, 1))
        for at in self._layout.dummy_leaves:
            leaves[at].update_and_fetch(narrow, narrow)
        return leaves

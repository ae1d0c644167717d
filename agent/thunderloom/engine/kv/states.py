"""Saved states: copies of the sliding-window and recurrent caches, which cannot form blocks."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from thunderloom.engine.kv.attention import latest_kv, make_attention_leaf
from thunderloom.engine.split.cache_kinds import Kind, kind_of
from thunderloom.engine.split.cache_layout import copy_leaf
from thunderloom.engine.split.layer_output import arrays_in, map_arrays
from thunderloom.engine.split.stage_cache import StageCache


@dataclass(frozen=True)
class State:
    length: int
    leaves: dict[int, Any]  # by position in the layout

    @property
    def arrays(self) -> list[mx.array]:
        return list(arrays_in(list(self.leaves.values())))


def copy_state(cache: StageCache) -> State:
    """`contiguous` copies an array that is a view of a larger one, such as a whole chunk's."""
    leaves = {at: _needed(cache.leaves[at]) for at in cache.layout.stateful_leaves}
    return State(cache.length, {at: map_arrays(mx.contiguous, leaf) for at, leaf in leaves.items()})


def _needed(leaf: Any) -> Any:
    """Return the leaf without spare room, and without tokens that have left the window."""
    if kind_of(leaf) is Kind.WINDOW and leaf.keys is not None:
        return make_attention_leaf(leaf, [leaf.offset], latest_kv(leaf, leaf.size()))
    if kind_of(leaf) is Kind.CHUNKED and leaf.keys is not None:
        leaf = copy_leaf(leaf)
        leaf.maybe_trim_front()
        held = leaf.offset - leaf.start_position
        leaf.keys, leaf.values = leaf.keys[..., :held, :], leaf.values[..., :held, :]
    return leaf

"""Which caches a stage keeps, and where the model expects to find each.

A *slot* is a position in the model's cache list, and may hold a group of caches. A *leaf* is a
single cache object. Models build masks and positions from particular layers' caches, whichever
node holds those layers. So the slot of another stage's layer (a foreign slot) points at a local
cache of the same kind, or at a dummy that is kept at the same length.
"""

import sys
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from mlx_lm.models.cache import make_prompt_cache

from thunderloom.engine.split.cache_kinds import (
    Kind,
    capacity,
    is_attention,
    is_group,
    kind_of,
    leaves_of,
)
from thunderloom.engine.split.layer_output import map_arrays
from thunderloom.planner.memory_model.cache_bytes import GROWTH_TOKENS

_Place = int | tuple[type, list["_Place"]]  # a leaf's index, or a group's class and members
_Kind = tuple[tuple[type, int], ...]


class LeafId(NamedTuple):
    """Identifies a leaf in the same way on every stage."""

    slot: int | None  # None for a dummy
    kind: _Kind
    at: int  # within the slot


class CacheLayout:
    def __init__(self, model: Any, foreign_slots: Collection[int]) -> None:
        fresh = make_prompt_cache(model)
        own = [cache for slot, cache in enumerate(fresh) if slot not in foreign_slots]
        by_kind = {_kind(cache): cache for cache in [*fresh, *own]}  # an own one, if there is one
        dummies = [cache for cache in by_kind.values() if cache not in own]
        self.templates = list(leaves_of([*own, *dummies]))
        self.leaf_ids = [
            LeafId(None if cache in dummies else fresh.index(cache), kind, at)
            for cache in [*own, *dummies]
            for kind in [_kind(cache)]
            for at in range(len(kind))
        ]
        self._places = [
            self._place(by_kind[_kind(cache)] if slot in foreign_slots else cache)
            for slot, cache in enumerate(fresh)
        ]
        # The lists below hold indices of leaves.
        leaves = list(enumerate(self.templates))
        self.attention_leaves = [at for at, leaf in leaves if is_attention(leaf)]
        self.full_attention_leaves = [at for at, leaf in leaves if kind_of(leaf) is Kind.FULL]
        self.stateful_leaves = [at for at, leaf in leaves if kind_of(leaf) is not Kind.FULL]
        # Recurrent state has no position, so its dummy can stay empty.
        own_count = len(list(leaves_of(own)))
        self.dummy_leaves = [at for at in self.attention_leaves if at >= own_count]
        self.rewind_limit = min(map(capacity, self.templates), default=sys.maxsize)
        for at in self.attention_leaves:
            self.templates[at].step = GROWTH_TOKENS

    def new_leaves(self) -> list[Any]:
        return [copy_leaf(template) for template in self.templates]

    def slots(self, leaves: Sequence[Any]) -> list[Any]:
        """Arrange the leaves as the model's cache list."""
        return _fill(self._places, leaves)

    def _place(self, cache: Any) -> _Place:
        if is_group(cache):
            return type(cache), list(map(self._place, cache.caches))
        return self.templates.index(cache)


def copy_leaf(leaf: Any) -> Any:
    """Copy a leaf. The two share memory until the model writes to either."""
    return map_arrays(lambda array: array.__copy__(), leaf)


def _fill(places: list[_Place], leaves: Sequence[Any]) -> list[Any]:
    return [leaves[at] if isinstance(at, int) else at[0](*_fill(at[1], leaves)) for at in places]


def _kind(cache: Any) -> _Kind:
    return tuple((type(leaf), capacity(leaf)) for leaf in leaves_of([cache]))

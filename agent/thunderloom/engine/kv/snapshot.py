"""A snapshot of a KV store, indexed by cache slot so that its parts can go to other stages."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import mlx.core as mx

from thunderloom.engine.split.cache_kinds import is_attention
from thunderloom.engine.split.cache_layout import CacheLayout, LeafId, copy_leaf

Column = list[Any]  # one leaf's value for each entry; None where an entry has none


class Entry(NamedTuple):
    kind: Literal["cache", "block", "state"]
    number: int
    lengths: list[int]


@dataclass
class KVSnapshot:
    """Every stage holds the same entries, in the same order."""

    items: list[Entry]
    columns: dict[LeafId, Column]


def pack_columns(layout: CacheLayout, rows: list[dict[int, Any]]) -> dict[LeafId, Column]:
    """Transpose each entry's leaves into columns. Every kind gets a dummy, in case of need."""
    columns = {}
    for at, leaf_id in enumerate(layout.leaf_ids):
        columns[leaf_id] = column = [row.get(at) for row in rows]
        if (dummy := leaf_id._replace(slot=None)) not in columns:
            columns[dummy] = [_dummy_of(leaf, layout.templates[at]) for leaf in column]
    return columns


def _dummy_of(leaf: Any, template: Any) -> Any:
    if leaf is None:
        return None
    if not is_attention(leaf):
        return copy_leaf(template)
    dummy = copy_leaf(leaf)
    if leaf.keys is not None:
        rows, _, tokens, _ = leaf.keys.shape
        dummy.keys, dummy.values = mx.zeros((rows, 1, tokens, 1)), mx.zeros((rows, 1, tokens, 1))
    return dummy

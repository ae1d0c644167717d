"""Dividing whole units (heads, quantisation groups, vocabulary rows) by unequal shares.

The planner counts memory and the engine cuts weights with these same functions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise
from math import gcd


@dataclass(frozen=True)
class HeadRanges:
    """One member's attention heads."""

    query: range
    kv: range


@lru_cache(maxsize=8192)
def apportion(units: int, shares: tuple[int, ...], turn: int = 0) -> tuple[int, ...] | None:
    """Give each share at least one unit, or None if there are too few.

    `turn` changes from layer to layer and rotates the leftover units among the members, so that
    over a stage's layers every member comes close to its share.
    """
    if units < len(shares):
        return None
    total = sum(shares)
    # Systematic sampling with a golden-ratio offset spreads the rounding evenly over any run.
    offset = int((turn * 0.6180339887 + 0.5) % 1 * total)
    edges = [(units * share + offset) // total for share in accumulate(shares, initial=0)]
    counts = [high - low for low, high in pairwise(edges)]
    while 0 in counts:
        counts[counts.index(max(counts))] -= 1
        counts[counts.index(0)] = 1
    return tuple(counts)


def divide(size: int, unit: int, shares: tuple[int, ...], turn: int = 0) -> list[range] | None:
    """Cut `size` at multiples of `unit`. The last member also takes any odd remainder."""
    counts = apportion(size // unit, shares, turn)
    if counts is None:
        return None
    edges = [*accumulate((count * unit for count in counts[:-1]), initial=0), size]
    return [range(low, high) for low, high in pairwise(edges)]


def whole_group_heads(head_size: int, group_size: int) -> int:
    """The fewest heads that fill whole quantisation groups."""
    return group_size // gcd(group_size, head_size)


def divide_heads(
    query_heads: int, kv_heads: int, query_unit: int, shares: tuple[int, ...], turn: int
) -> list[HeadRanges] | None:
    """Cut attention between KV heads, or within them when they are fewer than the members.

    Query heads go `query_unit` at a time. None means that there are too few to go round.
    """
    per_kv = query_heads // kv_heads
    kv_unit = next(n for n in range(1, query_unit + 1) if n * per_kv % query_unit == 0)
    if parts := divide(kv_heads, kv_unit, shares, turn):
        return [HeadRanges(range(kv.start * per_kv, kv.stop * per_kv), kv) for kv in parts]
    if kv_unit > 1:
        return None
    heads: list[HeadRanges] = []
    for kv, group in enumerate(_member_groups(shares, kv_heads, per_kv // query_unit, turn)):
        queries = divide(per_kv, query_unit, group, turn)
        if queries is None:
            return None
        base = kv * per_kv
        heads += [
            HeadRanges(range(base + q.start, base + q.stop), range(kv, kv + 1)) for q in queries
        ]
    return heads


def _member_groups(
    shares: Sequence[int], count: int, largest: int, turn: int
) -> list[tuple[int, ...]]:
    """Split the members into `count` groups, by merging the smallest adjacent pair each time."""
    groups: list[tuple[int, ...]] = [(share,) for share in shares]
    while len(groups) > count:
        # Ties rotate.
        boundaries = [(turn + shift) % (len(groups) - 1) for shift in range(len(groups) - 1)]
        at = min(boundaries, key=lambda boundary: sum(groups[boundary] + groups[boundary + 1]))
        groups[at : at + 2] = [groups[at] + groups[at + 1]]
    if max(map(len, groups)) > largest:  # then equal group sizes matter more than equal shares
        edges = (len(shares) * index // count for index in range(count + 1))
        groups = [tuple(shares[start:stop]) for start, stop in pairwise(edges)]
    return groups

"""What a cache object does, whichever library defines it.

mlx-lm and mlx-vlm each have their own classes, with the same names and attributes for the common
caches. A subclass may hold more than its base, so only the exact names count.
"""

import sys
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any


class Kind(Enum):
    FULL = "KVCache"  # every token's keys and values
    WINDOW = "RotatingKVCache"
    CHUNKED = "ChunkedKVCache"
    RECURRENT = "ArraysCache"  # arrays of a fixed size, with a row for each sequence
    OTHER = ""  # copied whole


_KINDS = {kind.value: kind for kind in Kind}


def kind_of(leaf: Any) -> Kind:
    """The kind of a one-row leaf. A batch of keys and values is `OTHER`."""
    return _KINDS.get(type(leaf).__name__, Kind.OTHER)


def is_attention(leaf: Any) -> bool:
    """Whether the leaf takes a key and a value for each token."""
    return hasattr(leaf, "update_and_fetch") and hasattr(leaf, "keys")


def capacity(leaf: Any) -> int:
    """How many tokens a one-row leaf takes before it starts to drop or merge them."""
    match kind_of(leaf):
        case Kind.FULL:
            return sys.maxsize
        case Kind.WINDOW:
            return int(leaf.max_size)
        case Kind.CHUNKED:
            return int(leaf.chunk_size)
    return 0


def batched_class(leaf: Any) -> Any:
    """The library's class for a batch of leaves like this one, or None."""
    return getattr(sys.modules[type(leaf).__module__], f"Batch{type(leaf).__name__}", None)


def is_group(cache: Any) -> bool:
    """A group, such as a `CacheList`, holds only the caches that it was constructed from."""
    return hasattr(cache, "caches")


def leaves_of(caches: Iterable[Any]) -> Iterator[Any]:
    for cache in caches:
        if is_group(cache):
            yield from leaves_of(cache.caches)
        else:
            yield cache

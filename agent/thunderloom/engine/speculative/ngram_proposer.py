"""Prompt lookup: proposes the tokens that followed the last occurrence of the final n-gram."""

from collections.abc import Sequence
from dataclasses import dataclass, field

_NGRAM_SIZES = (8, 3)  # the more reliable first


@dataclass
class _Index:
    length: int = 0
    # Positions, by the preceding n-gram's hash.
    follows: dict[int, int] = field(default_factory=dict)


class NgramProposer:
    """A hash collision costs only a rejected draft token."""

    def __init__(self) -> None:
        self._indexes: dict[int, _Index] = {}

    def propose(self, key: int, tokens: Sequence[int], count: int) -> list[int]:
        """For one key, `tokens` must only ever grow."""
        index = self._indexes.get(key) or self._indexes.setdefault(key, _Index())
        for size in _NGRAM_SIZES:
            for end in range(max(size, index.length), len(tokens)):
                index.follows[hash(tuple(tokens[end - size : end]))] = end
        index.length = len(tokens)
        for size in _NGRAM_SIZES:
            if start := index.follows.get(hash(tuple(tokens[-size:]))):
                return list(tokens[start : start + count])
        return []

    def forget(self, key: int) -> None:
        self._indexes.pop(key, None)

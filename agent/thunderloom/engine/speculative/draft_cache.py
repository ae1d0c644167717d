"""The draft model's KV cache, which can be rewound even if its layers cannot be trimmed."""

import copy
from collections import deque
from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx_lm.models.cache import make_prompt_cache

from thunderloom.engine.split.cache_kinds import Kind, kind_of, leaves_of
from thunderloom.engine.split.layer_output import arrays_in

_MARKS = 3


@dataclass(frozen=True)
class _Mark:
    length: int
    states: list[dict[str, Any]]


class DraftCache:
    """Full-attention KV is trimmed. Sliding windows and recurrent state return to a marked copy."""

    def __init__(self, model: Any) -> None:
        self.slots = make_prompt_cache(model)
        self.length = 0
        leaves = list(leaves_of(self.slots))
        self._trimmed = [leaf for leaf in leaves if kind_of(leaf) is Kind.FULL]
        self._copied = [leaf for leaf in leaves if kind_of(leaf) is not Kind.FULL]
        self._empty = self._copy()
        self._marks: deque[_Mark] = deque(maxlen=_MARKS)

    @property
    def unmarked_tokens(self) -> int:
        return self.length - (self._marks[-1].length if self._marks else 0)

    def mark(self) -> None:
        self._marks.append(self._copy())

    def rewind(self, length: int) -> None:
        """Rewind to `length`, or to the last mark before it."""
        if length >= self.length:
            return
        while self._marks and self._marks[-1].length > length:
            self._marks.pop()
        if self._copied:
            mark = self._marks[-1] if self._marks else self._empty
            for leaf, state in zip(self._copied, copy.deepcopy(mark.states), strict=True):
                leaf.__dict__ = state
            length = mark.length
        for leaf in self._trimmed:
            leaf.trim(self.length - length)
        self.length = length

    def arrays(self) -> list[mx.array]:
        return list(arrays_in([*self._trimmed, *self._copied]))

    def _copy(self) -> _Mark:
        """A copied array shares its memory until one of the two is written to."""
        return _Mark(self.length, copy.deepcopy([vars(leaf) for leaf in self._copied]))

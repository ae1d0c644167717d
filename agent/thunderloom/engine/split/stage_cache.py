"""The KV cache of one sequence or one micro-batch, on one stage."""

from collections.abc import Callable, Sequence
from typing import Any

import mlx.core as mx

from thunderloom.engine.split.cache_kinds import Kind, is_attention, kind_of
from thunderloom.engine.split.cache_layout import CacheLayout, copy_leaf
from thunderloom.engine.split.layer_output import arrays_in
from thunderloom.engine.split.recording import Recording
from thunderloom.planner.memory_model.cache_bytes import GROWTH_TOKENS

Wrap = Callable[[Any], Any]


class StageCache:
    def __init__(
        self,
        layout: CacheLayout,
        leaves: list[Any],
        lengths: Sequence[int] = (0,),
        wrap: Wrap | None = None,
    ) -> None:
        """One length per row. `wrap` makes the model's proxy for each attention leaf."""
        self.layout = layout
        self.length = max(lengths)
        self._paddings = [self.length - length for length in lengths]
        self.recording: Recording | None = None  # of its next or last step
        self._wrap = wrap
        self._mark: tuple[int, dict[int, Any]] | None = None
        self._set_leaves(leaves)

    @property
    def lengths(self) -> list[int]:
        return [self.length - padding for padding in self._paddings]

    @property
    def nbytes(self) -> int:
        marked = list(self._mark[1].values()) if self._mark else []
        return sum(array.nbytes for leaf in [*self.leaves, *marked] for array in _contents(leaf))

    def prepare_for(self, tokens: int) -> None:
        """Drop spare room before a large chunk. At these lengths mlx-lm would add more to it."""
        if tokens > GROWTH_TOKENS and self.length % GROWTH_TOKENS == 0:
            for leaf in (self.leaves[at] for at in self.layout.full_attention_leaves):
                if leaf.keys is not None and leaf.keys.shape[2] < self.length + tokens:
                    leaf.keys = leaf.keys[..., : leaf.offset, :]
                    leaf.values = leaf.values[..., : leaf.offset, :]

    def advance(self, batch: int, tokens: int) -> None:
        """Record a forward pass of `tokens` tokens, and keep the dummy caches in step."""
        if self._mark and self._mark[0] < self.length:
            self._mark = None
        if self.recording:
            self.recording.tokens = tokens
        self.length += tokens
        for at in self.layout.dummy_leaves:
            narrow = mx.zeros((batch, 1, tokens, 1))
            self.leaves[at].update_and_fetch(narrow, narrow)

    def mark(self) -> None:
        """Allow a rewind to the present length, until a second pass has been made."""
        self._mark = (
            self.length,
            {at: copy_leaf(self.leaves[at]) for at in self.layout.stateful_leaves},
        )

    def rewind(self, length: int) -> None:
        """Drop what follows `length`, which must be the mark once any leaf has dropped a token."""
        if length != self.length:
            if self._mark and self._mark[0] == length:
                restored = self._mark[1]
            elif 0 <= length < self.length < self.layout.rewind_limit:
                restored = {}
            else:
                raise ValueError(f"this cache cannot go back from {self.length} tokens to {length}")
            for at, leaf in enumerate(self.leaves):
                if at not in restored:
                    leaf.trim(self.length - length)
            if restored:
                self._set_leaves([restored.get(at, leaf) for at, leaf in enumerate(self.leaves)])
        self.length, self._mark = length, None

    def arrays(self) -> list[mx.array]:
        """Evaluate these every step, or unread state piles up as an ever longer graph."""
        found = [array for leaf in self.leaves for array in _contents(leaf)]
        if len(self._paddings) > 1:
            found += [self.leaves[at].offset for at in self.layout.attention_leaves]
        return found

    def _set_leaves(self, leaves: list[Any]) -> None:
        self.leaves = leaves
        proxies = list(leaves)
        if self._wrap:
            for at in self.layout.attention_leaves:
                proxies[at] = self._wrap(leaves[at])
        self.slots = self.layout.slots(proxies)


def _contents(leaf: Any) -> list[mx.array]:
    """The common kinds are read directly, since this runs for every leaf at every step."""
    if is_attention(leaf):
        return [] if leaf.keys is None else [leaf.keys, leaf.values]
    if kind_of(leaf) is Kind.RECURRENT:
        return [array for array in leaf.cache if array is not None]
    return list(arrays_in(leaf))

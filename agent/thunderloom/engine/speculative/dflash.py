"""DFlash as a drafter: a few layers that fill in a whole block of masked tokens in one pass."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx

from thunderloom.engine.speculative.draft_cache import DraftCache
from thunderloom.engine.speculative.drafter_proposer import Choose, DraftInput


class DFlashDrafter:
    def __init__(self, model: Any, embed: Any) -> None:
        """`model` is mlx-vlm's. Only hidden states enter its cache, so it needs no rewind."""
        self._model, model.embed_tokens = model, embed

    def new_cache(self) -> DraftCache:
        return DraftCache(self._model)

    def extend(self, given: DraftInput, count: int = 0) -> mx.array:
        masks = mx.full((1, count), self._model.config.mask_token_id, given.next_tokens.dtype)
        block = mx.concatenate([given.next_tokens[:, -1:], masks], axis=1)
        hidden: mx.array = self._model._hidden(block, given.hidden, given.cache.slots)
        return hidden[:, 1:]

    def draft(self, inputs: Sequence[DraftInput], count: int, choose: Choose) -> mx.array:
        return choose(mx.concatenate([self.extend(given, count) for given in inputs]), 0)

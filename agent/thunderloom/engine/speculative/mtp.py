"""A multi-token-prediction (MTP) head as a drafter: one more layer, run once for each draft."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import mlx.core as mx
from mlx.nn.layers.base import Module
from mlx.nn.layers.linear import Linear
from mlx.nn.layers.normalization import RMSNorm

from thunderloom.engine.intercept import intercept
from thunderloom.engine.patches.vlm.forward import without_async_eval
from thunderloom.engine.speculative.draft_cache import DraftCache
from thunderloom.engine.speculative.drafter_proposer import Choose, DraftInput
from thunderloom.engine.speculative.taps import outer_module


class Head(Protocol):
    model: Any  # makes its cache

    def __call__(self, embedded: mx.array, given: DraftInput) -> tuple[mx.array, mx.array]:
        """Return the hidden states for the output head, and those for its own next pass."""


class Fusion(Module):
    """Joins a token's embedding with the hidden state that came before it."""

    def __init__(self, hidden_size: int, eps: float) -> None:
        Module.__init__(self)
        self.enorm, self.hnorm = RMSNorm(hidden_size, eps), RMSNorm(hidden_size, eps)
        self.eh_proj = Linear(2 * hidden_size, hidden_size, bias=False)

    def __call__(self, embedded: mx.array, hidden: mx.array) -> mx.array:
        return self.eh_proj(mx.concatenate([self.enorm(embedded), self.hnorm(hidden)], axis=-1))


class LayerHead(Module):
    """A head that is one ordinary layer, run as a one-layer model of the same architecture."""

    def __init__(self, model: Any, fusion: Fusion) -> None:
        Module.__init__(self)
        self.model, self.fusion = model, fusion
        passing: list[mx.array] = []  # its input and then its output, during a call
        vars(self)["_passing"] = passing
        intercept(outer_module(model, "embed_tokens"), lambda *_: passing.pop())

        def keep(norm: Callable[[mx.array], mx.array], x: mx.array) -> mx.array:
            passing.append(norm(x))
            return passing[-1]

        intercept(outer_module(model, "norm"), keep)

    def __call__(self, embedded: mx.array, given: DraftInput) -> tuple[mx.array, mx.array]:
        self._passing.append(self.fusion(embedded, given.hidden))
        self.model(given.next_tokens, cache=given.cache.slots)  # its own logits are never evaluated
        hidden = self._passing.pop()
        return hidden, hidden


class LibraryHead(Module):
    """A head with hyper-connections or a layer of its own kind, as mlx-vlm defines it."""

    def __init__(self, model: Any) -> None:
        Module.__init__(self)
        self.model = model

    def __call__(self, embedded: mx.array, given: DraftInput) -> tuple[mx.array, mx.array]:
        cache, tokens = given.cache, given.next_tokens
        self.model._next_position = cache.length
        with without_async_eval():
            for_head, hidden = self.model._forward_hidden(
                embedded, given.hidden, tokens, cache.slots
            )
        return for_head, hidden


class MTPDrafter:
    def __init__(self, head: Head, embed: Callable[[mx.array], mx.array]) -> None:
        self._head, self._embed = head, embed

    def new_cache(self) -> DraftCache:
        return DraftCache(self._head.model)

    def extend(self, given: DraftInput) -> tuple[mx.array, mx.array]:
        for_head, hidden = self._head(self._embed(given.next_tokens), given)
        given.cache.length += given.next_tokens.size
        return for_head[:, -1:], hidden[:, -1:]

    def draft(self, inputs: Sequence[DraftInput], count: int, choose: Choose) -> mx.array:
        """The layer runs for one sequence at a time, and the larger output head for all at once."""
        caches, outputs = [given.cache for given in inputs], list(map(self.extend, inputs))
        drafts = [choose(mx.concatenate([for_head for for_head, _ in outputs]), 0)]
        lengths = [cache.length for cache in caches]
        for cache in caches if count > 1 else ():
            cache.mark()
        for place in range(1, count):
            outputs = [
                self.extend(DraftInput(cache, hidden, drafts[-1][row : row + 1]))
                for row, (cache, (_, hidden)) in enumerate(zip(caches, outputs, strict=True))
            ]
            drafts.append(choose(mx.concatenate([for_head for for_head, _ in outputs]), place))
        for cache, length in zip(caches, lengths, strict=True):
            cache.rewind(length)  # accepted drafts come again, with the model's own hidden states
        return mx.concatenate(drafts, axis=1)

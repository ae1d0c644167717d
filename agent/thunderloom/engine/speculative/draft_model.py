"""A proposer that runs a small draft model on the leader. A rejected token costs only time."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
from mlx_lm.tokenizer_utils import TokenizerWrapper

from thunderloom.domain.problem import ThunderloomError
from thunderloom.engine.loading.adapter_view import model_view
from thunderloom.engine.loading.model import open_model
from thunderloom.engine.loading.tokenizer import open_tokenizer
from thunderloom.engine.schedule.state import RequestState
from thunderloom.engine.speculative.draft_cache import DraftCache
from thunderloom.planner.draft_model import vocabulary_mismatch
from thunderloom.protocol.worker import WorkerConfig

CATCH_UP_TOKENS = 256  # prefilled in one call, while every other request waits

_ONE_PASS_TOKENS = 8  # a pass computes logits for all its tokens, so more are prefilled first
_REVISED_TOKENS = 256  # how far back a sequence is searched for rejected draft tokens
_MARK_TOKENS = 32


class DraftModelProposer:
    """Serves one sequence at a time, from one cache."""

    def __init__(self, model: Any, vocab_size: int, context_tokens: int) -> None:
        """`vocab_size` counts the ids that mean the same to the target model."""
        self._model = model
        self._context_tokens = context_tokens
        self._cache = DraftCache(model)
        self._owner: int | None = None
        self._scope = ""
        self._known: list[int] = []  # the sequence, then draft tokens; a prefix is cached
        self._first_draft = 0
        logits = self._run(mx.array([0]))
        mx.eval(logits, self._cache.arrays())
        self._cache.rewind(0)
        self._vocab_size = min(vocab_size, logits.shape[-1])

    def propose_all(self, requests: Sequence[RequestState], count: int) -> list[list[int]]:
        """Another scope starts with an empty cache, or its speed would reveal the last prompt."""
        rows = []
        for request in requests:
            if self._owner is None and request.scope != self._scope:
                self._scope = request.scope
                self._cache.rewind(0)
                self._known, self._first_draft = [], 0
            rows.append(self.propose(request.arrival, request.tokens, count))
        return rows

    def propose(self, key: int, tokens: Sequence[int], count: int) -> list[int]:
        """Return greedy draft tokens that continue `tokens`.

        There are none while another sequence owns the cache, or a long prompt is still in prefill.
        """
        count = min(count, self._context_tokens - len(tokens))
        if self._owner not in (None, key) or count <= 0 or not tokens:
            return []
        self._sync_with(tokens, continues=self._owner == key)
        self._owner = key
        wanted = len(tokens) + count
        if len(self._known) < wanted and self._catch_up():
            self._draft(wanted - len(self._known))
        return self._known[len(tokens) : wanted]

    def forget(self, key: int) -> None:
        """Release the cache but keep its contents, since the next sequence often starts alike."""
        if self._owner == key:
            self._owner = None

    def _sync_with(self, tokens: Sequence[int], continues: bool) -> None:
        """Keep earlier draft tokens as far as `tokens` agree with them."""
        known, end = self._known, min(len(self._known), len(tokens))
        start = max(0, end - _REVISED_TOKENS) if continues else 0
        agreed = next((at for at in range(start, end) if known[at] != tokens[at]), end)
        if not self._first_draft <= agreed == len(tokens):
            self._cache.rewind(min(agreed, len(tokens) - 1))
            known[agreed:] = tokens[agreed:]
            self._first_draft = len(tokens)

    def _catch_up(self) -> bool:
        """Prefill a chunk. Return whether the rest now fits in the first draft token's pass."""
        cache, length = self._cache, len(self._known)
        if length - cache.length > _ONE_PASS_TOKENS:
            self._prefill(min(length - 1, cache.length + CATCH_UP_TOKENS))
            mx.eval(cache.arrays())
            cache.mark()
        return length - cache.length <= _ONE_PASS_TOKENS

    def _draft(self, count: int) -> None:
        def top_indices(logits: mx.array) -> mx.array:
            return mx.argmax(logits[: self._vocab_size], keepdims=True)

        cache = self._cache
        draft_tokens = [top_indices(self._prefill(len(self._known)))]
        # Draft tokens may yet be rejected, so only a long run of them is worth a mark.
        if cache.length == self._first_draft or cache.unmarked_tokens >= _MARK_TOKENS:
            cache.mark()
        while len(draft_tokens) < count:
            draft_tokens.append(top_indices(self._run(draft_tokens[-1])))
        mx.eval(draft_tokens, cache.arrays())
        self._known += map(int, draft_tokens)

    def _prefill(self, stop: int) -> mx.array:
        unread = self._known[self._cache.length : stop]
        return self._run(mx.array([token if token < self._vocab_size else 0 for token in unread]))

    def _run(self, tokens: mx.array) -> mx.array:
        logits: mx.array = self._model(tokens[None], cache=self._cache.slots)
        self._cache.length += tokens.size
        return logits[0, -1]


def open_draft_model(
    config: WorkerConfig, tokenizer: TokenizerWrapper, float32: bool
) -> DraftModelProposer | None:
    """Load the draft model's weights. Return None if the deployment has no draft model."""
    spec, workload = config.assignment.spec, config.assignment.workload
    if spec.draft is None or config.draft_folders is None:
        return None
    with model_view(config.draft_folders) as view:
        own = open_tokenizer(view, spec.draft.name)
        if not _share_vocabulary(tokenizer, own):
            raise ThunderloomError(vocabulary_mismatch(spec, spec.draft))
        model = open_model(view, spec.draft.name, workload.context_tokens)
    if float32 and config.float32_fits:
        model.set_dtype(mx.float32)
    for part in (*model.layers, model):  # in turn, so few weights exist in both dtypes
        mx.eval(part.parameters())
    vocab_size = min(len(tokenizer), len(own), spec.vocab_size)
    context_tokens = min(workload.context_tokens, spec.draft.max_context or workload.context_tokens)
    return DraftModelProposer(model, vocab_size, context_tokens)


def _share_vocabulary(first: TokenizerWrapper, second: TokenizerWrapper) -> bool:
    """Added tokens are ignored, since models of one family name their spare ones differently."""
    added = {*first.get_added_vocab().values(), *second.get_added_vocab().values()}
    ours, theirs = (
        {token: at for token, at in tokenizer.get_vocab().items() if at not in added}
        for tokenizer in (first, second)
    )
    return ours == theirs

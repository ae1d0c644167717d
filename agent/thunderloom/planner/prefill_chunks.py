"""Chooses the size of a prefill chunk.

A stage takes about a + b * n for n tokens, where a is the cost of reading its weights once. With
P stages, N tokens in chunks of n then take (N / n + P - 1) * (a + b * n), which is least at
n = sqrt(N * a / (b * (P - 1))).
"""

from math import log2, sqrt

from thunderloom.domain.tuning import MAX_AUTO_CHUNK_TOKENS
from thunderloom.planner.memory_model.footprint import PREFILL_CHUNK_TOKENS

SMALLEST_CHUNK_TOKENS = 16

_LONGEST_MS = 1000  # per stage, so that a cancellation or a new request is seen soon


def best_chunk_tokens(prompt_tokens: int, stages: int, step_ms: float, token_ms: float) -> float:
    limits = [MAX_AUTO_CHUNK_TOKENS, _LONGEST_MS / token_ms]
    if stages > 1:
        limits.append(sqrt(prompt_tokens * step_ms / token_ms / (stages - 1)))
    return min(limits)


def fitting_chunk_tokens(best: float, position: int, context_tokens: int) -> int:
    """The chunk size nearest to `best` whose attention scores fit in the working memory."""
    # Powers of two, so that a little noise in the timings changes nothing.
    size: int = 2 ** round(log2(max(SMALLEST_CHUNK_TOKENS, best)))
    most_scores = PREFILL_CHUNK_TOKENS * context_tokens
    while size > SMALLEST_CHUNK_TOKENS and size * (position + size) > most_scores:
        size //= 2
    return size

"""The largest prefill chunk and the most attention scores that the working memory allows for."""

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec

PREFILL_CHUNK_TOKENS = 256  # the chunk at the end of a full context
_DENSE_CHUNK_TOKENS = 1024


def largest_chunk_tokens(spec: ModelSpec, workload: Workload) -> int:
    """Each chunk reads every expert and expands a latent cache, so those gain from larger ones."""
    gains = spec.has_experts or spec.attention.shared_cache
    return workload.tuning.chunk_tokens or _DENSE_CHUNK_TOKENS * (2 if gains else 1)


def largest_message_bytes(spec: ModelSpec, workload: Workload, value_bytes: int) -> int:
    """The hidden states of the largest step."""
    tokens = min(largest_chunk_tokens(spec, workload), workload.context_tokens)
    return max(tokens, workload.tuning.batch_limit) * spec.hidden_size * value_bytes


def most_scores(spec: ModelSpec, workload: Workload) -> int:
    """For one head: a chunk's tokens times those that it attends to."""
    last_chunk = PREFILL_CHUNK_TOKENS * (2 if spec.attention.shared_cache else 1)
    return (workload.tuning.chunk_tokens or last_chunk) * workload.context_tokens

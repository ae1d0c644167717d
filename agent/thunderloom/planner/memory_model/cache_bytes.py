"""One layer's KV cache bytes: for a sequence, a prefix cache block and a saved state."""

from dataclasses import dataclass
from math import ceil

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import LayerSpec, ModelSpec
from thunderloom.domain.tuning import MAX_DRAFT_TOKENS
from thunderloom.planner.memory_model.chunk_limits import largest_chunk_tokens

GROWTH_TOKENS = 64  # a running cache grows by this many at a time
KEPT_STATES = 4

_SLACK_TOKENS = GROWTH_TOKENS + MAX_DRAFT_TOKENS  # rejected draft tokens stay allocated


@dataclass(frozen=True)
class CacheBytes:
    """A state is a snapshot of a sliding-window or recurrent cache, kept for the prefix cache."""

    per_token: int
    window: int | None
    fixed: int
    workload: Workload
    chunk_tokens: int

    @classmethod
    def of(cls, spec: ModelSpec, layer: LayerSpec, workload: Workload) -> "CacheBytes":
        per_token, bits = layer.cache_bytes_per_token, workload.tuning.kv_bits
        if bits and layer.cache_group:
            float_bits = 32 if spec.dtype == "float32" else 16
            scale_and_bias = 2 / layer.cache_group
            per_token = ceil(per_token * (bits / float_bits + scale_and_bias))
        chunk_tokens = largest_chunk_tokens(spec, workload)
        return cls(per_token, layer.cache_window, layer.state_bytes, workload, chunk_tokens)

    def sequence(self, tokens: int) -> int:
        if self.window is not None:
            tokens = min(tokens, self.window + self.chunk_tokens)
        return (tokens + _SLACK_TOKENS) * self.per_token + self.fixed

    @property
    def block(self) -> int:
        return self.workload.tuning.block_tokens * self.per_token if self.window is None else 0

    @property
    def state(self) -> int:
        return min(self.window or 0, self.workload.context_tokens) * self.per_token + self.fixed

    @property
    def budget(self) -> int:
        longest = self.sequence(self.workload.context_tokens + MAX_DRAFT_TOKENS)
        return self.workload.concurrency * longest + KEPT_STATES * self.state

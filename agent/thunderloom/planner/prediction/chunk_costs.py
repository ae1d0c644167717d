"""Chooses the size of a prefill chunk, for the engine and for the predictor.

A stage takes about a + b * n for n tokens. The cost of the chunk itself, a, is that of reading the
weights, and of expanding a latent cache. With P stages, N tokens in chunks of n then take
(N / n + P - 1) * (a + b * n), which is least at n = sqrt(N * a / (b * (P - 1))).
"""

from collections import Counter
from math import log2, sqrt
from typing import NamedTuple

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.planner.memory_model.chunk_limits import largest_chunk_tokens, most_scores
from thunderloom.planner.prediction.op_counts import FLOPS_PER_BYTE, attention_flops, experts_read

SMALLEST_CHUNK_TOKENS = 16
_USUAL_MS = 1000  # per stage, so that a cancellation or a new request is seen soon
_LONGEST_MS = 15_000  # where shorter chunks would be far slower
_OVERHEAD_SHARE = 0.1  # of a chunk's time, which a longer chunk is worth avoiding
_TILE_TOKENS = 64


class ChunkOverhead(NamedTuple):
    """A chunk's fixed cost beyond a decode step, as the number of tokens that take as long."""

    experts: float = 0.0  # reading those that one token leaves idle
    expansion: float = 0.0  # turning a latent cache into keys and values


class ChunkCosts:
    def __init__(self, spec: ModelSpec, workload: Workload) -> None:
        self._spec = spec
        self._layers = Counter(spec.layers)
        self._largest_tokens = largest_chunk_tokens(spec, workload)
        self._most_scores = most_scores(spec, workload)

    def overhead(self, tokens: int, position: int) -> ChunkOverhead:
        """For a chunk of `tokens` that starts after `position` cached ones."""
        token_flops = expansion_flops = idle_bytes = 0.0
        for layer, count in self._layers.items():
            once, each = attention_flops(self._spec, layer, position + tokens / 2)
            token_flops += count * (2 * layer.active_parameters + each)
            expansion_flops += count * once
            if experts := layer.work.experts:
                more = experts_read(experts, tokens) - experts_read(experts, 1)
                idle_bytes += count * experts.weight_bytes * more
        if not token_flops:
            return ChunkOverhead()
        return ChunkOverhead(
            FLOPS_PER_BYTE * idle_bytes / token_flops, expansion_flops / token_flops
        )

    def token_ms(self, tokens: int, position: int, chunk_ms: float, step_ms: float) -> float:
        """The time of each token, from those of a chunk and of a decode step."""
        work_ms = max(chunk_ms - step_ms, chunk_ms / 4)
        return work_ms / (tokens + sum(self.overhead(tokens, position)))

    def best_tokens(
        self, prompt_tokens: int, position: int, stages: int, step_ms: float, token_ms: float
    ) -> float:
        overhead = sum(self.overhead(self._largest_tokens, position))
        worthwhile = min(overhead / _OVERHEAD_SHARE, _LONGEST_MS / token_ms)
        limits = [self._largest_tokens, max(_USUAL_MS / token_ms, worthwhile)]
        if stages > 1:
            limits.append(sqrt(prompt_tokens * (step_ms / token_ms + overhead) / (stages - 1)))
        return min(limits)

    def fitting_tokens(self, best: float, position: int) -> int:
        """The chunk size nearest to `best` whose attention scores fit in the working memory."""
        # Powers of two, so that a little noise in the timings changes nothing.
        size: int = 2 ** round(log2(max(SMALLEST_CHUNK_TOKENS, best)))
        while size > SMALLEST_CHUNK_TOKENS and size * (position + size) > self._most_scores:
            size -= min(size // 2, _TILE_TOKENS)
        return size

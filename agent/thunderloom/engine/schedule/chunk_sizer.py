"""Chooses the size of the next prefill chunk, from the step times measured so far."""

from thunderloom.engine.schedule.moving_average import MovingAverage
from thunderloom.planner.prefill_chunks import (
    SMALLEST_CHUNK_TOKENS,
    best_chunk_tokens,
    fitting_chunk_tokens,
)

_INITIAL_CHUNK_TOKENS = 128
_PAUSE_STEPS, _UNNOTICED_MS = 4, 50  # how long a prefill chunk may delay decoding


class ChunkSizer:
    def __init__(self, fixed: int | None, stages: int, context_tokens: int) -> None:
        self.latest = fixed
        self._fixed = fixed
        self._stages = stages
        self._context_tokens = context_tokens
        self._step_ms, self._token_ms = MovingAverage(), MovingAverage()

    def observe(self, tokens: int, stage_ms: float) -> None:
        """Record the slowest stage's time for a single-row step."""
        if tokens == 1:
            self._step_ms.add(stage_ms)
        elif tokens >= SMALLEST_CHUNK_TOKENS:
            self._token_ms.add(max(stage_ms - (self._step_ms.value or 0), stage_ms / 4) / tokens)

    def size(self, prompt_tokens: int, position: int, others_decode: bool) -> int:
        if self._fixed:
            return self._fixed
        best = self._best(prompt_tokens, others_decode)
        self.latest = fitting_chunk_tokens(best, position, self._context_tokens)
        return self.latest

    def _best(self, prompt_tokens: int, others_decode: bool) -> float:
        step_ms, token_ms = self._step_ms.value, self._token_ms.value
        if not token_ms:
            return _INITIAL_CHUNK_TOKENS
        step_ms = step_ms or token_ms * SMALLEST_CHUNK_TOKENS
        best = best_chunk_tokens(prompt_tokens, self._stages, step_ms, token_ms)
        if others_decode:
            return min(best, max(_PAUSE_STEPS * step_ms, _UNNOTICED_MS) / token_ms)
        return best

"""Chooses the size of the next prefill chunk, from the step times measured so far."""

from thunderloom.engine.schedule.moving_average import MovingAverage
from thunderloom.planner.prediction.chunk_costs import SMALLEST_CHUNK_TOKENS, ChunkCosts

_INITIAL_CHUNK_TOKENS = 128
_PAUSE_STEPS, _UNNOTICED_MS = 4, 50  # how long a prefill chunk may delay decoding


class ChunkSizer:
    def __init__(self, fixed: int | None, stages: int, costs: ChunkCosts) -> None:
        self.latest = fixed
        self._fixed = fixed
        self._stages = stages
        self._costs = costs
        self._step_ms, self._token_ms = MovingAverage(), MovingAverage()

    def observe(self, tokens: int, position: int, stage_ms: float) -> None:
        """Record the slowest stage's time for a single-row step after `position` tokens."""
        if tokens == 1:
            self._step_ms.add(stage_ms)
        elif tokens >= SMALLEST_CHUNK_TOKENS:
            step_ms = self._step_ms.value or 0
            self._token_ms.add(self._costs.token_ms(tokens, position, stage_ms, step_ms))

    def size(self, prompt_tokens: int, position: int, others_decode: bool) -> int:
        if self._fixed:
            return self._fixed
        best = self._best(prompt_tokens, position, others_decode)
        self.latest = self._costs.fitting_tokens(best, position)
        return self.latest

    def _best(self, prompt_tokens: int, position: int, others_decode: bool) -> float:
        step_ms, token_ms = self._step_ms.value, self._token_ms.value
        if not token_ms:
            return _INITIAL_CHUNK_TOKENS
        step_ms = step_ms or token_ms * SMALLEST_CHUNK_TOKENS
        best = self._costs.best_tokens(prompt_tokens, position, self._stages, step_ms, token_ms)
        if others_decode:
            # A chunk too short to expand a latent cache pays more for each token instead.
            expansion = self._costs.overhead(SMALLEST_CHUNK_TOKENS, position).expansion
            return min(best, max(max(_PAUSE_STEPS * step_ms, _UNNOTICED_MS) / token_ms, expansion))
        return best

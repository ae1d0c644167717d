"""How much work a benchmark does."""

from typing import Annotated

from pydantic import Field

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import ThunderloomError

RUNS = 5
STREAMS = 8
PROMPT_TOKENS = 512
REPLY_TOKENS = 64

MIN_PROMPT_TOKENS = 32
MAX_RUNS = 100
MAX_STREAMS = 128

_SPARE_TOKENS = 32  # for the question after a long prompt, or the opening before a reply


class BenchmarkSettings(Frozen):
    """A length of None means the default, shortened if necessary to fit the context."""

    runs: Annotated[int, Field(ge=1, le=MAX_RUNS)] = RUNS
    prompt_tokens: Annotated[int, Field(ge=MIN_PROMPT_TOKENS)] | None = None
    max_tokens: Annotated[int, Field(ge=2)] | None = None
    streams: Annotated[int, Field(ge=1, le=MAX_STREAMS)] = STREAMS
    compressions: bool = True

    def lengths(self, context_tokens: int) -> tuple[int, int]:
        """The tokens of the long prompt, and of each reply."""
        room = context_tokens - _SPARE_TOKENS
        needed = max(MIN_PROMPT_TOKENS, self.prompt_tokens or 0, self.max_tokens or 0)
        if needed > room:
            cause = (
                f"This benchmark needs a context of {needed + _SPARE_TOKENS:,} tokens, "
                f"and the deployment has {context_tokens:,}."
            )
            fewer = f", or ask for {room:,} tokens at most" if room >= MIN_PROMPT_TOKENS else ""
            raise ThunderloomError.of("too_long", cause, f"Deploy with a longer context{fewer}.")
        return (
            self.prompt_tokens or min(PROMPT_TOKENS, room),
            self.max_tokens or min(REPLY_TOKENS, room),
        )

"""What draft tokens are expected to yield, for the engine and for the predictor."""

from thunderloom.domain.model import DrafterSpec
from thunderloom.domain.tuning import MAX_DRAFT_TOKENS

MIN_GAIN = 1.15  # below this, noise in the timings would decide
USUAL_ACCEPTANCE = 0.7  # assumed until it has been measured


def expected_tokens(acceptance: float, count: int) -> float:
    """From a step with `count` draft tokens, each accepted at this rate if those before it were."""
    return (1 - acceptance ** (count + 1)) / (1 - acceptance) if acceptance < 1 else count + 1


def draft_counts(drafter: DrafterSpec) -> tuple[int, ...]:
    """The numbers of draft tokens that are worth trying in a step."""
    most = min(drafter.max_tokens, MAX_DRAFT_TOKENS)
    steps = (1, 2) if drafter.kind == "mtp" else (2, 4, 8)
    return (*(count for count in steps if count < most), most)

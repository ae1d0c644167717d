"""The placement search, which picks nodes, ring order, cuts, shares and replicas for a goal."""

from thunderloom.domain.strategy import Strategy
from thunderloom.planner.search.assessed_plan import AssessedPlan
from thunderloom.planner.search.ranking import (
    MIN_GAIN,
    PROMPT_TOKENS,
    assess,
    best_plans,
    spread_plan,
)

__all__ = [
    "MIN_GAIN",
    "PROMPT_TOKENS",
    "AssessedPlan",
    "Strategy",
    "assess",
    "best_plans",
    "spread_plan",
]

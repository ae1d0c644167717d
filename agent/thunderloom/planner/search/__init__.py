"""The placement search, which picks nodes, ring order, cuts, shares and replicas for a goal."""

from thunderloom.domain.strategy import Strategy
from thunderloom.planner.search.answers import PROMPT_TOKENS, assess, best_plans, spread_plan
from thunderloom.planner.search.option import Option

__all__ = ["PROMPT_TOKENS", "Option", "Strategy", "assess", "best_plans", "spread_plan"]

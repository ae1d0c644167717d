"""Finds the longest context that fits in memory."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence

from thunderloom.domain.deployment import Workload
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.plan import Plan
from thunderloom.planner.memory_model.footprint import footprints

_STEP_TOKENS = 1024
_LONGEST_TOKENS = 1 << 20  # for a model that states no limit


def candidate_contexts(spec: ModelSpec, shortest: int) -> list[int]:
    """Candidate lengths: `shortest`, the multiples of 1,024 above it, and the model's limit."""
    limit = max(shortest, spec.max_context or _LONGEST_TOKENS)
    steps = range(_STEP_TOKENS, limit, _STEP_TOKENS)
    return sorted({shortest, limit, *(tokens for tokens in steps if tokens > shortest)})


def longest_fitting(contexts: Sequence[int], fits: Callable[[int], bool]) -> int | None:
    """The longest of the ascending `contexts` that fits, by binary search."""
    if not contexts:
        return None
    if fits(contexts[-1]):
        return contexts[-1]
    too_long = bisect_left(contexts, True, hi=len(contexts) - 1, key=lambda c: not fits(c))
    return contexts[too_long - 1] if too_long else None


def longest_context(
    spec: ModelSpec, plan: Plan, workload: Workload, free_bytes: Mapping[str, int]
) -> int | None:
    """The longest context that the plan has memory for. None if not even a short one fits."""

    def fits(tokens: int) -> bool:
        needs = footprints(spec, plan, workload.model_copy(update={"context_tokens": tokens}))
        return all(need.total_bytes <= free_bytes.get(node, 0) for node, need in needs.items())

    asked = min(workload.context_tokens, spec.max_context or _LONGEST_TOKENS)
    return longest_fitting(
        sorted({asked, *candidate_contexts(spec, min(asked, _STEP_TOKENS))}), fits
    )

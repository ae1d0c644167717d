"""Explains to a person why each plan is offered, in a sentence or two."""

from collections.abc import Callable, Iterator, Sequence

from thunderloom.domain.speed import Goal
from thunderloom.domain.strategy import Strategy
from thunderloom.planner.search.assessed_plan import AssessedPlan
from thunderloom.planner.search.query import PlacementQuery

_NOTABLE_RATIO = 1.1  # the predictions cannot tell smaller differences apart
_AIMS: dict[Goal, str] = {
    "reply": "the fastest decode",
    "throughput": "the most throughput",
    "context": "the longest context",
}


def why_first(
    query: PlacementQuery,
    asked: Strategy | None,
    best: AssessedPlan,
    others: Sequence[AssessedPlan],
) -> str:
    plan, goal, strategy = best.plan, query.goal, Strategy.of(best.plan)
    if len(query.nodes) == 1:
        return f"{plan.nodes[0]} is the only Mac that can be used."
    if asked or query.pins:
        kind = f"{asked} plan" if asked else "plan that keeps the pins"
        return f"This is the {kind} with {_AIMS[goal]}."
    if goal == "context" and best.longest_context:
        if best.longest_context == query.spec.max_context:
            return "The fastest plan that has room for the model's whole context."
        return f"No plan has room for a longer context than its {best.longest_context:,} tokens."
    if best.is_measured and goal == "reply" and (rivals := [o for o in others if o.is_measured]):
        own, next_best = (option.tokens_per_second(goal) for option in (best, rivals[0]))
        return (
            f"It is the fastest of the plans that were measured, at {own:,.1f} tokens/s. "
            f"The next gives {next_best:,.1f}."
        )
    if len(plan.nodes) == 1:
        return _why_one_mac(query, best, others)
    too_large = not any(query.has_memory([node]) for node in query.nodes)
    return ("No Mac has room for it alone. " if too_large else "") + _why_split(strategy, goal)


def how_it_compares(option: AssessedPlan, best: AssessedPlan) -> str:
    gains = [gain for ratio, gain, _ in _ratios(option, best) if ratio >= _NOTABLE_RATIO]
    losses = [loss for ratio, _, loss in _ratios(option, best) if ratio <= 1 / _NOTABLE_RATIO]
    words = ", but ".join(_and_list(half) for half in (losses, gains) if half)
    return f"Compared with the first, it {words}." if words else "It is about as good as the first."


def is_worth_listing(option: AssessedPlan, better: AssessedPlan) -> bool:
    """Whether a plan differs enough to be listed. One layer on a second Mac does not."""
    is_far_slower = option.tokens_per_second("reply") * _NOTABLE_RATIO < better.tokens_per_second(
        "reply"
    )
    if is_far_slower and all(len(stage.layers) > 1 for stage in option.plan.stages):
        return True
    return any(ratio >= _NOTABLE_RATIO for ratio, _, _ in _ratios(option, better))


def why_by_memory(option: AssessedPlan, knows: Callable[[str], bool], pool: Sequence[str]) -> str:
    if any(problem.code == "memory" for problem in option.problems):
        return "Nothing fits. This plan comes closest, by filling each Mac's memory equally."
    if option.structural_problems:
        return "No plan can run on these Macs at present. This one comes closest."
    if unknown := [node for node in pool if not knows(node)]:
        is_alone = len(option.plan.nodes) == 1
        how = "It is chosen by memory alone" if is_alone else "It is divided by memory"
        return (
            f"{how}, because the speed of {_and_list(unknown)} is not known. "
            "A profile of the model measures it."
        )
    if option.prediction:
        return "It is divided by memory, because no other plan that was tried has room."
    return "It is divided by memory, because no measured links join enough Macs in a ring."


def about_roles(query: PlacementQuery, option: AssessedPlan) -> str:
    used = [node for node in query.if_needed if node in option.plan.nodes]
    if used and len(query.nodes) > 1:
        needed = "It needs" if option.fits else "It tries"
        return f"{needed} {_and_list(used)}, which plans use only when nothing fits otherwise."
    if query.if_needed and not used:
        return f"It leaves out {_and_list(query.if_needed)}, which plans use only if needed."
    return ""


def _and_list(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def _why_one_mac(query: PlacementQuery, best: AssessedPlan, others: Sequence[AssessedPlan]) -> str:
    node, splits = best.plan.nodes[0], [o for o in others if len(o.plan.replicas) == 1]
    if not splits:
        return f"It fits on {node} alone."
    speeds = [option.tokens_per_second(query.goal) for option in (splits[0], best)]
    hopes = (o.prediction.hopeful_decode_tokens_per_second or 0 for o in splits if o.prediction)
    if query.goal == "reply" and (hoped := max(hopes, default=0)) > speeds[1]:
        return (
            f"With default settings one Mac is fastest, at {speeds[1]:,.1f} tokens/s on {node}. "
            f"With fast synchronisation on, a split may reach {hoped:,.1f}."
        )
    if speeds[0] > speeds[1]:
        return f"It was measured on {node} alone, and no split is expected to be clearly faster."
    return (
        f"One Mac is fastest: it fits on {node}, and links cost more time than other Macs save. "
        f"The best split would give {speeds[0]:,.1f} tokens/s instead of {speeds[1]:,.1f}."
    )


def _why_split(strategy: Strategy, goal: Goal) -> str:
    if strategy is Strategy.COPIES:
        return "Each copy of the model serves its own requests, independently of the others."
    if strategy is not Strategy.PIPELINE:
        return "Tensor parallelism saves more time here than its all-reduces cost."
    if goal == "throughput":
        return "The Macs work on different micro-batches at once, and the cuts balance their load."
    return "Each token passes through the Macs in turn, so the fastest take as many layers as fit."


def _ratios(option: AssessedPlan, best: AssessedPlan) -> Iterator[tuple[float, str, str]]:
    """Each figure's ratio to the best plan's, with its wording as a gain and as a loss."""
    if (own := option.prediction) and (first := best.prediction):
        ratio = own.decode_tokens_per_second / first.decode_tokens_per_second
        yield ratio, f"decodes {ratio:.1f} times as fast", f"decodes {1 - ratio:.0%} slower"
        ratio = own.prefill_tokens_per_second / first.prefill_tokens_per_second
        yield ratio, f"prefills {ratio:.1f} times as fast", f"prefills {1 - ratio:.0%} slower"
        ratio = own.throughput_tokens_per_second / first.throughput_tokens_per_second
        yield ratio, f"has {ratio:.1f} times the throughput", f"has {1 - ratio:.0%} less throughput"
    if option.longest_context and best.longest_context:
        ratio = option.longest_context / best.longest_context
        yield ratio, "holds a longer context", "holds a shorter context"

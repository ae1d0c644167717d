"""A plan with its predicted speed, its problems and the reason why it is offered."""

from dataclasses import dataclass

from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import Problem
from thunderloom.domain.speed import Goal, Prediction


@dataclass(frozen=True)
class AssessedPlan:
    plan: Plan
    prediction: Prediction | None  # None: a node's speed is unknown, or a link is missing
    problems: tuple[Problem, ...]
    longest_context: int | None  # None: not even a short one fits
    reason: str

    @property
    def fits(self) -> bool:
        return not self.problems

    @property
    def is_measured(self) -> bool:
        return self.prediction is not None and self.prediction.basis == "measured"

    @property
    def structural_problems(self) -> tuple[Problem, ...]:
        """The problems that neither a shorter context nor more memory would fix."""
        return tuple(p for p in self.problems if p.code != "memory" and p.field != "context_tokens")

    def tokens_per_second(self, goal: Goal) -> float:
        """The speed that counts for this goal, or 0 if it is unknown."""
        if self.prediction is None:
            return 0
        if goal == "throughput":
            return self.prediction.throughput_tokens_per_second
        return self.prediction.decode_tokens_per_second

    def score(self, goal: Goal) -> tuple[bool, int, float, int]:
        """A sort key: greater is better. Ties go to the plan with the fewest nodes."""
        context = (self.longest_context or 0) if goal == "context" else 0
        return self.fits, context, round(self.tokens_per_second(goal), 6), -len(self.plan.nodes)

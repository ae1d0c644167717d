"""The kinds of plan that a person can ask for."""

from enum import StrEnum

from thunderloom.domain.plan import Plan


class Strategy(StrEnum):
    PIPELINE = "pipeline"  # includes a plan with one Mac
    TENSOR = "tensor"
    HYBRID = "hybrid"
    COPIES = "copies"

    @classmethod
    def of(cls, plan: Plan) -> "Strategy":
        stages = list(plan.stages)
        if len(plan.replicas) > 1:
            return cls.COPIES
        if all(len(stage.members) == 1 for stage in stages):
            return cls.PIPELINE
        return cls.TENSOR if len(stages) == 1 else cls.HYBRID

    @property
    def fewest_nodes(self) -> int:
        return {Strategy.PIPELINE: 1, Strategy.HYBRID: 3}.get(self, 2)

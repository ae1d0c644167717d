"""What `models check` finds out about a model without its weights."""

from typing import Literal, NamedTuple

from thunderloom.domain.base import Frozen
from thunderloom.domain.problem import Problem

FeatureName = Literal["tools", "reasoning", "vision", "drafter"]


class Feature(NamedTuple):
    title: str
    present: str  # what to say of a model that has it
    absent: str
    is_used: bool = True  # by Thunderloom


FEATURES: dict[FeatureName, Feature] = {
    "tools": Feature(
        "Tools", "Its chat template takes tools.", "It has no chat template that takes tools."
    ),
    "reasoning": Feature(
        "Reasoning",
        "Its chat template marks reasoning apart from the answer.",
        "It has no chat template that marks reasoning.",
    ),
    "vision": Feature(
        "Vision",
        "It has a vision tower. Pictures work on SmolVLM, Qwen3-VL and later, and Gemma 3 and 4.",
        "It has no vision tower.",
        is_used=False,
    ),
    "drafter": Feature(
        "Drafter",
        "It has a multi-token-prediction head, which drafts tokens when that is faster.",
        "It has no multi-token-prediction head that Thunderloom can run.",
    ),
}


class ModelCheck(Frozen):
    """A feature is false if the files that would show it could not be read."""

    model: str
    loads: bool
    problems: tuple[Problem, ...] = ()
    tools: bool = False
    reasoning: bool = False
    vision: bool = False
    drafter: bool = False
    embedding: bool = False  # it gives vectors, and has none of the features above

    def has(self, feature: FeatureName) -> bool:
        return bool(getattr(self, feature))

"""Checks from their configs whether a draft model suits its target for speculative decoding."""

from collections.abc import Iterator

from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem

_MOST_PADDING = 0.03  # padding varies a vocabulary's size; the leader compares the actual tokens


def draft_problems(spec: ModelSpec) -> Iterator[Problem]:
    draft = spec.draft
    if draft and abs(draft.vocab_size - spec.vocab_size) > _MOST_PADDING * spec.vocab_size:
        yield vocabulary_mismatch(spec, draft)


def vocabulary_mismatch(spec: ModelSpec, draft: ModelSpec) -> Problem:
    return Problem(
        code="model",
        cause=f"{draft.name} cannot draft for {spec.name}: their vocabularies differ.",
        fix="Choose a small model of the same family, or use look-up speculation.",
    )


def unreadable_draft(problem: Problem) -> Problem:
    return problem.model_copy(update={"cause": f"The draft model cannot be used. {problem.cause}"})

"""Checks from their configs whether a draft model suits its target for speculative decoding."""

from collections.abc import Iterator

from thunderloom.domain.drafters import runs_only_as_drafter, why_unsuited
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import Problem
from thunderloom.domain.tuning import Tuning

_MOST_PADDING = 0.03  # padding varies a vocabulary's size; the leader compares the actual tokens


def draft_problems(spec: ModelSpec, tuning: Tuning) -> Iterator[Problem]:
    draft = spec.draft
    if spec.drafter:
        yield runs_only_as_drafter(spec.name)
    elif draft is None:
        if tuning.speculation == "mtp":
            cause = f"No multi-token-prediction head was found in {spec.name}, or beside it."
            fix = "Name one as the draft model, or use automatic speculation."
            yield Problem(code="model", cause=cause, fix=fix)
    elif draft.drafter and (reason := why_unsuited(draft, spec)):
        cause = f"{draft.name} cannot draft for {spec.name}: {reason}."
        fix = "Choose the drafter that was made for this model, or use automatic speculation."
        yield Problem(code="model", cause=cause, fix=fix)
    elif abs(draft.vocab_size - spec.vocab_size) > _MOST_PADDING * spec.vocab_size:
        yield vocabulary_mismatch(spec, draft)


def vocabulary_mismatch(spec: ModelSpec, draft: ModelSpec) -> Problem:
    return Problem(
        code="model",
        cause=f"{draft.name} cannot draft for {spec.name}: their vocabularies differ.",
        fix="Choose a small model of the same family, or use look-up speculation.",
    )


def unreadable_draft(problem: Problem) -> Problem:
    return problem.model_copy(update={"cause": f"The draft model cannot be used. {problem.cause}"})

"""Describes the model that a deployment names, with its draft model, and shares its files."""

from functools import partial

from thunderloom.domain.deployment import DeploymentSpec, DeployRequest
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner.draft_model import unreadable_draft
from thunderloom.store.service import StoreService


async def describe_deployed(
    store: StoreService, wanted: DeploymentSpec | DeployRequest
) -> ModelSpec:
    tuning = wanted.workload.tuning if isinstance(wanted, DeploymentSpec) else wanted.tuning
    describe = partial(store.describe, is_asked_here=isinstance(wanted, DeployRequest))
    spec = await describe(wanted.model, needs_drafter=tuning.speculation == "mtp")
    try:
        draft = await describe(tuning.draft_model) if tuning.draft_model else None
    except ThunderloomError as error:
        raise ThunderloomError(*map(unreadable_draft, error.problems)) from error
    spec = spec.drafted_for(tuning, draft)
    await store.share(*spec.sources)
    return spec

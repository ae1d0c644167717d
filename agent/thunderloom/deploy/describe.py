"""Describes the model that a deployment names, with its draft model attached."""

from thunderloom.domain.deployment import DeploymentSpec, DeployRequest
from thunderloom.domain.model import ModelSpec
from thunderloom.domain.problem import ThunderloomError
from thunderloom.planner.draft_model import unreadable_draft
from thunderloom.store.service import StoreService


async def describe_deployed(
    store: StoreService, wanted: DeploymentSpec | DeployRequest
) -> ModelSpec:
    tuning = wanted.workload.tuning if isinstance(wanted, DeploymentSpec) else wanted.tuning
    spec = await store.describe(wanted.model)
    try:
        draft = await store.describe(tuning.draft_model) if tuning.draft_model else None
    except ThunderloomError as error:
        raise ThunderloomError(*map(unreadable_draft, error.problems)) from error
    return spec.drafted_by(draft)

"""Speculative decoding with a draft model, on real nodes."""

import pytest

from tests.support.cluster import STORY, ask, deploy, until
from tests.support.reference import greedy_tokens
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Tuning


def drafted_by(model):
    return Tuning(speculation="model", draft_model=str(model))


async def test_a_draft_model_changes_no_token(client, tiny_model):
    plan = "node1:0-2,node2:3-5"
    deployment = await deploy(client, tiny_model, plan, tuning=drafted_by(tiny_model))
    result = await ask(client, deployment, STORY, max_tokens=24)
    assert result.token_ids == greedy_tokens(tiny_model, STORY, 24)
    await until(client, lambda s: any(t.accepted_tokens for t in s.deployments[0].tallies))


async def test_a_missing_draft_model_starts_nothing(client, tiny_model, tmp_path):
    with pytest.raises(ThunderloomError, match="The draft model cannot be used"):
        await deploy(client, tiny_model, tuning=drafted_by(tmp_path / "missing"))
    assert not (await client.status()).deployments

"""Tuning and remembering, on two agents in this process with real workers."""

import json
from contextlib import aclosing

import pytest

from tests.support.cluster import STORY, ask, deploy, until
from thunderloom.bench import tune as tuning
from thunderloom.cli.deployments.ensure_deployed import ensure_deployed
from thunderloom.cli.performance.tune import _as_json, _table
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.plan import Plan
from thunderloom.planner.history import remembered_request

ALONE, SPLIT = Plan.parse("a:0-5"), Plan.parse("a:0-2,b:3-5")


@pytest.fixture
async def agents(start, monkeypatch):
    """The search has its own tests, and profiling takes long."""

    async def prepared(*_):
        return
        yield

    monkeypatch.setattr(tuning, "_prepare", prepared)
    monkeypatch.setattr(tuning, "candidates", lambda *_: [SPLIT, ALONE])
    monkeypatch.setattr(tuning, "further_candidate", lambda *_: None)
    a, b = await start("a"), await start("b")
    await a.invite(b)
    return a, b


async def test_the_winner_is_kept_on_every_mac_across_a_restart(agents, start, tiny_model):
    (a, b), model = agents, str(tiny_model)
    request = DeployRequest(model=model, context_tokens=256)
    *progress, report = [event async for event in tuning.tune(a.client, request)]
    fractions = [event.fraction for event in progress]
    assert fractions == sorted(fractions)
    assert {row.measured.plan for row in report.rows} == {ALONE, SPLIT}
    assert report.winner == report.rows[0].measured.plan
    assert json.loads(json.dumps(_as_json(model, report)))["plan"] == str(report.winner)
    assert str(ALONE) in str(_table(report.rows))
    status = await until(b.client, lambda status: model in status.history.deployments)
    await b.client.stop(status.deployment_of(model).id)
    await b.stop()
    b = await start("b")
    await b.sees(a)
    status = await b.client.status()
    assert [item.is_timed for item in status.history.measurements] == [True, True]
    assert remembered_request(status, model) == request.model_copy(update={"plan": report.winner})


async def test_a_cancelled_search_leaves_the_model_as_it_was_applied(agents, tiny_model):
    (a, _), model = agents, str(tiny_model)
    deployment = await deploy(a.client, model, ALONE, context_tokens=256)
    await ask(a.client, deployment, STORY, min_tokens=16, max_tokens=16, temperature=1, seed=1)
    status = await until(a.client, lambda status: status.history.measurements)
    assert [(item.plan, item.is_timed) for item in status.history.measurements] == [(ALONE, False)]
    async with aclosing(tuning.tune(a.client, DeployRequest(model=model))) as events:
        async for event in events:
            if "warming up" in event.description:
                break
    assert (await a.client.status()).deployment_of(model).plan == ALONE
    await a.client.stop(deployment.id)
    again = await ensure_deployed(a.client, DeployRequest(model=model))
    assert (again.plan, again.workload.context_tokens) == (ALONE, 256)

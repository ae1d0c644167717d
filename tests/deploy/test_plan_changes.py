"""Plans change while replies stream, and no token is lost, repeated or altered."""

import asyncio
import os
import signal

import psutil
import pytest

from tests.support.answers import Answer
from tests.support.cluster import STORY, ask, deploy, is_alive, until
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Token

SEEDED = {"temperature": 1, "seed": 7}


def pids(deployment):
    return {worker.node: worker.pid for worker in deployment.workers}


def bytes_read(deployment):
    """The bytes that the workers have read. Always 0 on macOS, which does not count them."""
    workers = [psutil.Process(worker.pid) for worker in deployment.workers]
    return sum(worker.io_counters().read_chars for worker in workers) if psutil.LINUX else 0


async def all_continue(answers):
    await asyncio.gather(*(answer.more() for answer in answers))


async def test_replies_continue_through_every_kind_of_plan_change(
    client, tiny_model, node2_settings
):
    async def change(plan):
        changed = await deploy(client, tiny_model, plan, concurrency=2)
        assert (changed.id, changed.plan) == (first.id, Plan.parse(plan))
        await all_continue(answers)
        return changed

    first = await deploy(client, tiny_model, "node1:0-1,node3:2-3,node2:4-5", concurrency=2)
    earlier = await ask(client, first, "An earlier chat. " * 20, max_tokens=4)
    answers = [Answer(client, first, STORY), Answer(client, first, "Hello", **SEEDED)]
    await all_continue(answers)

    before = bytes_read(first)
    moved = await change("node1:0-3,node3:4,node2:5")
    assert pids(moved) == pids(first)
    assert bytes_read(moved) - before < first.workers[0].weight_bytes / 4
    assert moved.workers[1].weight_bytes < 0.8 * first.workers[1].weight_bytes, (
        "two layers, now one"
    )
    assert moved.workers[0].weight_bytes > first.workers[0].weight_bytes
    again = await ask(client, first, "An earlier chat. " * 20, max_tokens=4)
    assert (again.token_ids, again.cached_tokens) == (earlier.token_ids, again.prompt_tokens - 1)

    hybrid = await change("node1+node3+node4:0-3,node2:4-5")
    assert not any(map(is_alive, pids(first).values()))
    assert pids(await change("node1+node3+node4*3:0-1,node2:2-5")) == pids(hybrid)

    assert hybrid.coordinator == "node2"
    await client.free("node2")
    freed = await client.wait_ready(first.id)
    assert "node2" not in {*freed.plan.nodes, freed.coordinator}
    assert not is_alive(pids(hybrid)["node2"])
    await all_continue(answers)
    await node2_settings(paused=False)
    offered = await until(client, lambda status: status.deployments[0].offer)
    assert str(offered.deployments[0].offer.plan) == "node1+node3+node4*3:0-1,node2:2-5"

    for answer in answers:
        assert (await answer.end()).plan == freed.plan
        answer.check(tiny_model)
        assert not answer.interruptions
    seeded = tuple(token.id for token in answers[1].of(Token))
    count = {"min_tokens": len(seeded), "max_tokens": len(seeded)}
    assert (await ask(client, first, "Hello", **SEEDED, **count)).token_ids == seeded


async def test_a_failed_change_rolls_back_to_the_old_plan(client, tiny_model):
    first = await deploy(client, tiny_model, "node1:0-5")
    answer = Answer(client, first, STORY)
    await answer.more()
    await client.deploy(first.request(Plan.parse("node2:0-2,node1:3-5")))
    loading = await until(client, lambda status: pids(status.deployments[0]).get("node2"))
    os.kill(pids(loading.deployments[0])["node2"], signal.SIGKILL)
    with pytest.raises(ThunderloomError, match="worker on node2 was killed"):
        await client.wait_ready(first.id)
    (back,) = (await client.status()).deployments
    assert (back.state, back.plan) == ("ready", first.plan)
    await answer.more()
    await answer.end()
    answer.check(tiny_model)

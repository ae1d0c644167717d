"""A failed worker pauses a reply, is named as the cause, and leaves no process behind."""

import asyncio
import os
import signal

import pytest

from tests.support.answers import Answer
from tests.support.cluster import STORY, deploy, eventually, is_alive, until
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError


async def worker_pids(client, deployment):
    ready = await client.wait_ready(deployment.id)
    return {worker.node: worker.pid for worker in ready.workers}


async def resumes_after(answer, fault):
    """Inject the fault, wait for the reply to resume, and return the problem that it reported."""
    before = len(answer.interruptions)
    fault()
    await answer.until(lambda: answer.interruptions[before:])
    await answer.more()
    return answer.interruptions[before]


async def test_a_reply_survives_killed_and_suspended_workers(client, tiny_model):
    deployment = await deploy(client, tiny_model, "node1:0-1,node2:2-5")
    answer, seen = Answer(client, deployment, STORY), set()
    await answer.more()
    for victim, signal_number, cause in [
        ("node1", signal.SIGKILL, "was killed"),
        ("node2", signal.SIGKILL, "was killed"),
        ("node1", signal.SIGSTOP, "is suspended"),
    ]:
        pids = await worker_pids(client, deployment)
        seen |= set(pids.values())
        problem = await resumes_after(answer, lambda: os.kill(pids[victim], signal_number))  # noqa: B023
        assert f"The worker on {victim} {cause}" in problem.cause
    await answer.end()
    answer.check(tiny_model)
    assert not any(map(is_alive, seen))


async def test_a_mac_over_its_memory_limit_loses_its_replica(client, tiny_model, node2_settings):
    deployment = await deploy(client, tiny_model, "node1:0-5;node2:0-5", improvements="use")
    before = await worker_pids(client, deployment)
    answers = [Answer(client, deployment, message) for message in (STORY, "Hello")]
    await asyncio.gather(*(answer.more() for answer in answers))
    await node2_settings(memory_limit_bytes=1 << 20)
    await eventually(lambda: any(answer.interruptions for answer in answers))
    (problem,) = [problem for answer in answers for problem in answer.interruptions]
    assert (problem.code, problem.node) == ("memory", "node2")
    for answer in answers:
        await answer.more()
        await answer.end()
        answer.check(tiny_model)
    await until(client, lambda status: status.deployments[0].plan == Plan.parse("node1:0-5"))
    assert await worker_pids(client, deployment) == {"node1": before["node1"]}

    await node2_settings(memory_limit_bytes=1 << 30)
    await until(client, lambda status: status.deployments[0].plan == deployment.plan)


async def test_stop_returns_with_every_worker_gone(client, tiny_model):
    deployment = await deploy(client, tiny_model, "node2:0-2,node1:3-5")
    answer = Answer(client, deployment, STORY)
    await answer.more()
    await client.stop(deployment.id)
    assert not any(is_alive(worker.pid) for worker in deployment.workers)
    status = await client.status()
    assert not status.deployments
    assert not any(node.reserved_bytes for node in status.nodes)
    with pytest.raises(ThunderloomError, match="was stopped"):
        await answer.task

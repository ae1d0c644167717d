"""Macs are lost and come back: one that holds layers, the coordinator, and one that is a client."""

import asyncio
import os
import signal
from contextlib import AsyncExitStack, aclosing

import pytest

from tests.support.answers import Answer
from tests.support.cluster import STORY, ask, deploy, eventually, is_alive, start_agent, until
from tests.support.network import can_make_namespaces, network
from thunderloom.domain.node import NodeSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


class Macs:
    def __init__(self, folder, stack):
        self._folder, self._stack = folder, stack
        self.agents = {}

    def client(self, name):
        client = Client(Home(self._folder / name))
        self._stack.push_async_callback(client.close)
        return client

    async def start(self, name):
        self.agents[name] = await start_agent(self._folder, name)
        self._stack.push_async_callback(self.agents[name].stop)

    def kill(self, name):
        os.kill(self.agents[name].pid, signal.SIGKILL)


@pytest.fixture
async def macs(tmp_path):
    async with AsyncExitStack() as stack:
        macs = Macs(tmp_path, stack)
        await asyncio.gather(macs.start("large"), macs.start("small"))
        status = await macs.client("small").status()
        await macs.client("large").pair(status.this_mac.address, status.pairing_code)
        yield macs


async def test_a_reply_waits_for_a_lost_mac_and_outlasts_its_coordinator(macs, tiny_model):
    large, small = macs.client("large"), macs.client("small")
    deployment = await deploy(large, tiny_model, "small:0-2,large:3-5")
    assert deployment.coordinator == "large"
    answer = Answer(large, deployment, STORY)
    await answer.more()

    # Just too little for the whole model, so that the answer has to wait.
    reserved = (await large.status()).node("large").reserved_bytes[deployment.id]
    await large.configure("large", NodeSettings(memory_limit_bytes=reserved))
    macs.kill("small")
    await answer.until(lambda: len(answer.interruptions) == 2)
    lost, waiting = answer.interruptions
    assert (lost.code, lost.node) == ("unreachable", "small")
    assert "does not fit without small" in waiting.cause
    with pytest.raises(ThunderloomError, match="does not fit without small"):
        await ask(large, deployment, "Hello")
    await macs.start("small")
    await answer.more()
    await answer.end()
    answer.check(tiny_model)

    workers = (await large.wait_ready(deployment.id)).workers
    answer = Answer(small, deployment, STORY)
    await answer.more()
    macs.kill("large")
    await answer.until(lambda: answer.interruptions)
    await answer.more()
    await answer.end()
    answer.check(tiny_model)
    (alone,) = (await small.status()).deployments
    assert (alone.id, alone.coordinator, str(alone.plan)) == (deployment.id, "small", "small:0-5")
    await eventually(lambda: not any(is_alive(worker.pid) for worker in workers))

    await macs.agents["small"].stop()
    await macs.start("large")
    (restored,) = (await until(large, lambda status: status.deployments)).deployments
    assert (restored.state, restored.plan) == ("waiting", deployment.plan)
    assert "is waiting for small" in restored.problems[0].cause
    await macs.start("small")
    await until(large, lambda status: status.deployments[0].state == "ready", 60)
    assert (await ask(large, deployment, "Hello", max_tokens=2)).completion_tokens == 2


async def test_the_mac_that_started_a_deployment_can_leave_and_later_stop_it(macs, tiny_model):
    large, small = macs.client("large"), macs.client("small")
    await until(small, lambda status: sum(node.online for node in status.nodes) == 2)
    deployment = await deploy(small, tiny_model, "large:0-5")
    answer = Answer(large, deployment, STORY)
    await answer.more()
    macs.kill("small")
    await until(large, lambda status: not status.node("small").online)
    await answer.more()
    await answer.end()
    assert not answer.interruptions

    await macs.start("small")
    await until(small, lambda status: status.deployment(deployment.id))
    async with aclosing(small.samples(deployment.id)) as batches:
        assert 0 in {sample.token_index for sample in await anext(batches)}

    macs.kill("large")
    await until(small, lambda status: not status.node("large").online)
    await small.stop(deployment.id)
    await macs.agents["small"].stop()
    await asyncio.gather(macs.start("large"), macs.start("small"))
    await until(large, lambda status: status.node("small").online and not status.deployments)


@pytest.mark.skipif(not can_make_namespaces(), reason="needs root on Linux")
@pytest.mark.parametrize("improvements", ["offer", pytest.param("use", marks=pytest.mark.sweep)])
def test_a_faster_cable_is_offered_or_used(tmp_path, tiny_model, improvements):
    async def code():
        async with Client(far.home) as client:
            return (await client.status()).pairing_code

    async def plug_in(code):
        async with Client(near.home) as client:
            await client.pair("10.78.0.2", code)
            first = await deploy(client, tiny_model, "near:0-2,far:3-5", improvements=improvements)
            net.cable(near, far, "10.78.1", 1000)
            if improvements == "offer":
                (shown,) = (await until(client, lambda s: s.deployments[0].offer, 90)).deployments
                assert "times as fast" in shown.offer.reason
                assert shown.workers == first.workers
                await client.deploy(shown.request(shown.offer.plan))
            await until(client, lambda status: status.deployments[0].epoch > first.epoch, 90)
            await client.wait_ready(first.id)
            before = near.sent_bytes("to-far")
            result = await ask(client, first, STORY, min_tokens=64, max_tokens=64)
            assert near.sent_bytes("to-far") - before > result.completion_tokens * 64 * 4

    with network(tmp_path) as net:
        near, far = net.host("near"), net.host("far")
        net.lan([near, far], "10.78.0", 50)
        net.start_agents(near, far)
        near.run(plug_in(far.run(code())))

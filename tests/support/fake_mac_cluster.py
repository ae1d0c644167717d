"""Fake Macs cabled together, and real agents that run on them."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, contextmanager
from itertools import combinations
from unittest.mock import patch

from tests.support.fake_macs import FakeMac, cable
from thunderloom.daemon.listeners import AgentOptions, listening_agent
from thunderloom.planner.setup.findings import setup_findings
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


def macs(count, **facts):
    return [
        FakeMac("ABCDEFGHI"[n], **{"lan": f"192.168.1.{n + 2}/24"} | facts) for n in range(count)
    ]


def mesh(group, cables=1):
    for one, other in [*combinations(group, 2)] * cables:
        cable(one, other)
    return group


def ring(group, cables=1):
    for one, other in [*zip(group, [*group[1:], group[0]], strict=True)] * cables:
        cable(one, other)
    return group


def nodes(group):
    return [mac.node() for mac in group]


def set_up(group, choice=0):
    """Apply the assistant's remedies on each Mac in turn, probing again before each."""
    for mac in group:
        for finding in setup_findings(nodes(group)):
            if finding.node == mac.name and finding.remedies:
                mac.obey(finding.remedies[choice].commands)
    return group


@contextmanager
def agents_on(group, folder):
    """Yield the state folders of paired agents that run on loopback, in a thread."""
    homes, started = [Home(folder / mac.name) for mac in group], Future()

    async def serve():
        async with AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            agents = []
            for mac, home in zip(group, homes, strict=True):
                home.create()
                with patch("thunderloom.node.machine.this_system", return_value=mac):
                    options = AgentOptions(host="127.0.0.1", port=0)
                    agents.append(await stack.enter_async_context(listening_agent(home, options)))
                tasks.create_task(agents[-1].run())
            await _pair(homes)
            started.set_result((asyncio.get_running_loop(), agents))

    with (
        patch("thunderloom.node.hardware.probe_hardware", FakeMac.hardware),
        ThreadPoolExecutor(1) as thread,
    ):
        serving = thread.submit(asyncio.run, serve())
        serving.add_done_callback(lambda _: started.done() or started.set_exception(_.exception()))
        loop, agents = started.result()
        try:
            yield homes
        finally:
            for agent in agents:
                loop.call_soon_threadsafe(agent.stopping.set)
            serving.result()


async def _pair(homes):
    async with Client(homes[0]) as first:
        for home in homes[1:]:
            async with Client(home) as other:
                await first.pair((await other.status()).this_mac.address, await other.new_code())
    for home in homes:
        async with Client(home) as client:
            await client.wait_for(lambda s: sum(node.online for node in s.nodes) == len(homes))

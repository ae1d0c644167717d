"""Real agents in the test's own event loop, where they start at once and can be inspected."""

import asyncio
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from unittest.mock import patch

from tests.support.cluster import until
from thunderloom.daemon.agent import Agent
from thunderloom.daemon.listeners import AgentOptions, listening_agent
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.worker import DeviceFacts

_CPU = DeviceFacts.model_validate({"device": {"device": "cpu"}, "gpu_ceiling_bytes": None})


@dataclass(frozen=True)
class InProcessAgent:
    agent: Agent
    client: Client
    home: Home
    stack: AsyncExitStack

    async def stop(self):
        await self.stack.aclose()

    async def invite(self, other):
        address = (await other.client.status()).this_mac.address
        await self.client.pair(address, await other.client.new_code())
        for one, two in (self, other), (other, self):
            await one.sees(two)

    async def sees(self, other):
        key = other.agent.identity.id
        return await until(self.client, lambda s: any(n.id == key and n.online for n in s.nodes))

    async def events_until(self, title):
        events = []
        async with asyncio.timeout(30), aclosing(self.client.activity()) as batches:
            while title not in [event.title for event in events]:
                events += await anext(batches)
        return events


@asynccontextmanager
async def agents_in(folder):
    """Yields a function that starts an agent. Bonjour is off, so peers alone share addresses."""

    async def start(name, *, named=True, port=0):
        home, stack = Home(folder / name), await stacks.enter_async_context(AsyncExitStack())
        options = AgentOptions(name=name if named else None, host="127.0.0.1", port=port)
        agent = await stack.enter_async_context(listening_agent(home, options))
        running = asyncio.create_task(agent.run())
        stack.push_async_callback(asyncio.wait_for, running, 30)
        stack.callback(agent.stopping.set)
        return InProcessAgent(agent, await stack.enter_async_context(Client(home)), home, stack)

    async with AsyncExitStack() as stacks:
        stacks.enter_context(patch("thunderloom.node.hardware._device_facts", return_value=_CPU))
        stacks.enter_context(patch("thunderloom.node.network.discovery.Discovery.advertise"))
        stacks.enter_context(patch("thunderloom.cluster.links.paths.LinkManager.measure_new_links"))
        yield start

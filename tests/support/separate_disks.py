"""Macs that each have a separate disk, and helpers that inspect their model stores."""

import asyncio
import os
import signal
import socket
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, contextmanager
from pathlib import Path

from tests.support.cluster import until
from tests.support.split_checkpoints import parts_in
from thunderloom.cluster.connection_errors import unreachable_problem
from thunderloom.launch.agent_process import AgentProcess
from thunderloom.node.hardware import versions
from thunderloom.node.identity import Identity
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.http_client import HttpEndpoint, new_session
from thunderloom.protocol.version_check import VersionCheck

BIG = "model-embed_tokens.safetensors"
MB = 1 << 20


class Macs:
    """node1 and node2 reach the Hub. node3 has no internet."""

    def __init__(self, folder, endpoints):
        self.folder = folder
        self.agents = {}
        self._endpoints = endpoints

    def home(self, name):
        return Home(self.folder / name / "state")

    async def start(self, name):
        user = self.folder / name
        environment = {
            "HF_ENDPOINT": self._endpoints[name],
            "HF_HOME": str(user / "hf"),
            "HF_HUB_CACHE": str(user / "hf" / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "0",
            "HF_TOKEN": "",
            "HF_TOKEN_PATH": str(user / "hf" / "token"),
            "HOME": str(user),
        }
        arguments = ["--name", name, "--port", "0", "--role", "dedicated"]
        self.agents[name] = AgentProcess(self.home(name), arguments, environment=environment)
        await self.agents[name].started()

    async def kill(self, name):
        os.kill(self.agents[name].pid, signal.SIGKILL)
        await self.agents.pop(name).stop()

    async def revive(self):
        if killed := self._endpoints.keys() - self.agents:
            await asyncio.gather(*map(self.start, killed))
            await self.all_online()

    @asynccontextmanager
    async def as_peer(self, caller, called):
        """An endpoint for the peer routes of `called`, with the certificate of `caller`."""
        async with Client(self.home(called)) as client:
            address = (await client.status()).this_mac.address
        own, other = (Identity.load(self.home(name)) for name in (caller, called))
        async with new_session() as session:
            tls = own.client_tls(other.certificate)
            url, check = f"https://{address}", VersionCheck(versions(), caller, called)
            yield HttpEndpoint(
                session, url, unreachable_problem(called), tls=tls, version_check=check
            )

    async def all_online(self):
        for name in self.agents:
            async with Client(self.home(name)) as client:
                await until(client, lambda s: sum(n.online for n in s.nodes) == len(self.agents))

    async def _set_up(self):
        await asyncio.gather(*map(self.start, self._endpoints))
        async with AsyncExitStack() as stack:
            first, *others = [
                await stack.enter_async_context(Client(self.home(name))) for name in self.agents
            ]
            for other in others:
                status = await other.status()
                await first.pair(status.this_mac.address, status.pairing_code)
        await self.all_online()

    async def _stop(self):
        await asyncio.gather(*(agent.stop() for agent in self.agents.values()))


@contextmanager
def three_macs(folder, hub_url):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        nowhere = f"http://127.0.0.1:{refusing.getsockname()[1]}"
        macs = Macs(folder, {"node1": hub_url, "node2": hub_url, "node3": nowhere})
        try:
            asyncio.run(macs._set_up())
            yield macs
        finally:
            asyncio.run(macs._stop())


async def inventory_when(client, condition, timeout_s=30):
    async with asyncio.timeout(timeout_s), aclosing(client.watch_library()) as inventories:
        async for inventory in inventories:
            if condition(inventory):
                return inventory
    raise AssertionError("the agent went away")


def stored(inventory, node, ref):
    return next(
        (model for model in inventory.of_node(node).models if model.source.ref == ref), None
    )


async def settled(client, timeout_s=30):
    return await inventory_when(client, lambda inventory: not inventory.transfers, timeout_s)


async def held_at(client, hub, model, node, size_bytes):
    """Start a download, and have the Hub stall once `size_bytes` of the large file are on disk."""
    hub.holds[model, BIG] = size_bytes
    await client.download(model, [node])
    expected = hub.size(model) - len(hub.models[model][BIG]) + size_bytes

    def is_held(inventory):
        return (found := stored(inventory, node, model)) and found.held_bytes == expected

    return (await inventory_when(client, is_held)).transfers[0]


def same_files(model, folder):
    return all(
        (Path(model.folder) / f.name).read_bytes() == f.read_bytes() for f in folder.iterdir()
    )


async def parts_on(client, node, model):
    return parts_in(Path(stored(await client.library(), node, model).folder))

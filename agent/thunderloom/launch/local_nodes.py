"""A whole cluster on this machine: real agents, paired for real, on loopback alone."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import psutil

from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.launch.agent_process import AgentProcess
from thunderloom.node.hardware import LOCAL_NODES_VARIABLE, USABLE_FRACTION
from thunderloom.node.state_folder.lock import lock_state_folder
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import write_stored

_CONNECT_TIMEOUT_S = 60.0


@asynccontextmanager
async def local_nodes(home: Home, count: int) -> AsyncIterator[None]:
    """Run node1 to node`count`, with node1 standing in as `home`'s agent.

    They get fresh identities, so this Mac's own pairings are left alone.
    """
    async with AsyncExitStack() as stack:
        stack.enter_context(lock_state_folder(home))
        folder = home.local_nodes
        shutil.rmtree(folder, ignore_errors=True)
        agents: list[AgentProcess] = []
        stack.push_async_callback(lambda: asyncio.gather(*(agent.stop() for agent in agents)))
        for name in (f"node{number}" for number in range(1, count + 1)):
            agents.append(_start(Home(folder / name), name, count))
        await asyncio.gather(*(agent.started() for agent in agents))
        await _pair([agent.home for agent in agents])
        if contact := agents[0].home.contact():
            write_stored(home.contact_file, contact.model_copy(update={"local_nodes": count}))
            stack.callback(home.contact_file.unlink, missing_ok=True)
        yield


def _start(home: Home, name: str, count: int) -> AgentProcess:
    """The nodes share one machine, so each gets its part of the memory and the cores."""
    memory_mb = int(psutil.virtual_memory().total * USABLE_FRACTION / count) >> 20
    threads = os.environ.get("OPENBLAS_NUM_THREADS") or max(1, (os.cpu_count() or 1) // count)
    arguments = ["--name", name, "--host", "127.0.0.1", "--port", "0", "--role", "dedicated"]
    return AgentProcess(
        home,
        [*arguments, "--memory-limit", f"{memory_mb}MB"],
        environment={"OPENBLAS_NUM_THREADS": str(threads), LOCAL_NODES_VARIABLE: str(count)},
    )


async def _pair(homes: list[Home]) -> None:
    def all_online(status: Status) -> bool:
        return sum(node.online for node in status.nodes) == len(homes)

    async with AsyncExitStack() as stack:
        first, *others = [await stack.enter_async_context(Client(home)) for home in homes]
        for other in others:
            status = await other.status()
            await first.pair(status.this_mac.address or "", status.pairing_code or "")
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                await asyncio.gather(*(client.wait_for(all_online) for client in (first, *others)))
        except TimeoutError:
            cause = "The local nodes did not all find each other."
            fix = "Run `thunderloom doctor --self-test`, which writes a report."
            raise ThunderloomError.of("internal", cause, fix) from None

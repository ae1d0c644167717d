"""Connecting a client to this Mac's agent, which is started if necessary."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from thunderloom.domain.problem import ThunderloomError
from thunderloom.launch.agent_process import AgentProcess
from thunderloom.launch.app_location import is_temporary_location
from thunderloom.launch.end_agent import end_agent
from thunderloom.launch.local_nodes import local_nodes
from thunderloom.launch.upgrade import is_outdated
from thunderloom.protocol.bundle import Bundle
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.version_check import VersionMismatchError

_PEERS_TIMEOUT_S = 3.0
_POLL_INTERVAL_S = 0.5


@dataclass(frozen=True)
class AgentConnection:
    client: Client
    temporary: bool  # the agents end when the connection does, and their deployments with them


@asynccontextmanager
async def connect(
    home: Home, local_node_count: int = 0, *, keep_running: bool = False
) -> AsyncIterator[AgentConnection]:
    """Use the running agent, or start local nodes or this Mac's agent.

    With `keep_running`, an agent started for this Mac keeps running afterwards, and replaces one
    from another release or a deleted copy of Thunderloom. Local nodes always end, and so does the
    agent of an app in a temporary location, whose files go when it quits.
    """
    async with Client(home) as client, AsyncExitStack() as started:
        contact = home.contact()
        may_replace = keep_running and not local_node_count
        if may_replace and contact and not contact.local_nodes and is_outdated(contact.origin):
            await end_agent(home, contact, after_replies=True)
        if await client.is_running():
            if local_node_count and contact and contact.local_nodes != local_node_count:
                raise ThunderloomError.of(
                    "input",
                    f"An agent (process {contact.pid}) already runs from {home.path}.",
                    "Leave out --local-nodes to use it, or set THUNDERLOOM_HOME to another folder.",
                )
            yield AgentConnection(client, temporary=False)
        elif local_node_count:
            await started.enter_async_context(local_nodes(home, local_node_count))
            yield AgentConnection(client, temporary=True)
        else:
            keep_running = keep_running and not is_temporary_location(Bundle.running())
            agent = AgentProcess(home, tethered=not keep_running)
            if not keep_running:
                started.push_async_callback(agent.stop)
            await agent.started()
            if not keep_running:
                await _await_peers(client)
            yield AgentConnection(client, temporary=not keep_running)


async def await_agent(home: Home) -> None:
    """Wait until an agent of this version answers, without starting one."""
    async with Client(home) as client:
        while True:
            await asyncio.sleep(_POLL_INTERVAL_S)
            with suppress(VersionMismatchError):
                if await client.is_running():
                    return


async def _await_peers(client: Client) -> None:
    """Give a new agent a moment to connect, or a command would find the other Macs offline."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_PEERS_TIMEOUT_S):
            await client.wait_for(lambda status: all(node.online for node in status.nodes))

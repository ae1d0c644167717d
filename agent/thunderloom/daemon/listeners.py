"""The agent's listeners, who may use each, and the contact file by which local clients find it."""

import asyncio
import hmac
import os
import secrets
import socket
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

from aiohttp import web

from thunderloom import __version__
from thunderloom.daemon.agent import Agent
from thunderloom.daemon.background import keep_running
from thunderloom.domain.node import DevicePin, Role
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import MB
from thunderloom.node.identity import node_id, trust
from thunderloom.node.network.address import listen
from thunderloom.node.state_folder.lock import lock_state_folder
from thunderloom.protocol.home import Contact, Home, Origin
from thunderloom.protocol.http_client import new_session
from thunderloom.protocol.http_server import Access, serve
from thunderloom.protocol.route_table import RouteTable
from thunderloom.protocol.stored import write_stored
from thunderloom.protocol.version_check import VersionCheck

_NO_BUNDLE = Origin(release=__version__)


@dataclass(frozen=True)
class AgentOptions:
    """A name, device, memory limit or role that is given is stored for later starts."""

    name: str | None = None
    host: str | None = None
    port: int | None = None
    device: DevicePin | None = None
    memory_limit_bytes: int | None = None
    role: Role | None = None

    def as_flags(self) -> list[str]:
        limit = self.memory_limit_bytes and f"{self.memory_limit_bytes / MB:.6f}MB"
        given = {"name": self.name, "host": self.host, "port": self.port, "device": self.device}
        given |= {"memory-limit": limit, "role": self.role}
        return [f"--{flag}={value}" for flag, value in given.items() if value is not None]


@asynccontextmanager
async def listening_agent(
    home: Home, options: AgentOptions, origin: Origin = _NO_BUNDLE
) -> AsyncIterator[Agent]:
    async with AsyncExitStack() as stack:
        stack.enter_context(lock_state_folder(home))
        peer_socket = stack.enter_context(listen(options.host, options.port))
        control_socket = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        session = await stack.enter_async_context(new_session())
        agent = Agent(home, options.host, peer_socket.getsockname()[1], session)
        stack.push_async_callback(agent.close)
        _apply_options(options, agent)

        tls = agent.identity.server_tls()
        stack.callback(asyncio.create_task(keep_running(lambda: _trust_peers(agent, tls))).cancel)
        await stack.enter_async_context(serve(peer_socket, _peer_access(agent), tls))
        stack.push_async_callback(agent.api.close)
        await agent.api.start()
        token = secrets.token_urlsafe(32)
        await stack.enter_async_context(serve(control_socket, _control_access(agent, token)))

        port = control_socket.getsockname()[1]
        contact = Contact(port=port, token=token, pid=os.getpid(), origin=origin, drains=True)
        write_stored(home.contact_file, contact)
        stack.callback(home.contact_file.unlink, missing_ok=True)
        yield agent


def _apply_options(options: AgentOptions, agent: Agent) -> None:
    given = {
        "device": options.device,
        "memory_limit_bytes": options.memory_limit_bytes,
        "role": options.role,
    }
    changes = {key: value for key, value in given.items() if value is not None}
    agent.machine.configure(agent.machine.settings.model_copy(update=changes), options.name)
    agent.advertiser.update_own_entry()


async def _trust_peers(agent: Agent, tls: ssl.SSLContext) -> None:
    """OpenSSL cannot forget a certificate, so `_peer_access` checks the roster as well."""
    trusted: set[str] = set()
    while await agent.changes.until(lambda: agent.roster.peers.keys() - trusted):
        for key, entry in agent.roster.peers.items():
            if key not in trusted:
                trust(tls, entry.certificate)
                trusted.add(key)


def _peer_access(agent: Agent) -> Access:
    def caller_id(request: web.BaseRequest) -> str | None:
        connection = request.get_extra_info("ssl_object")
        certificate = connection.getpeercert(binary_form=True) if connection else None
        return node_id(certificate) if certificate else None

    def is_paired(request: web.BaseRequest) -> bool:
        return caller_id(request) in agent.roster.peers

    def version_check(request: web.BaseRequest) -> VersionCheck:
        """The refusal is shown on the caller's screen, so an unpaired caller is "this Mac"."""
        names = agent.roster.names()
        caller = names.get(caller_id(request) or "", "this Mac")
        return VersionCheck(agent.machine.versions, names[agent.identity.id], caller)

    cause = f"{agent.machine.name} is not paired with the Mac that called it."
    denial = ThunderloomError.of("denied", cause, "Pair them again.")
    return Access(is_paired, agent.peer_routes, agent.public_routes, denial, version_check)


def _control_access(agent: Agent, token: str) -> Access:
    def has_token(request: web.BaseRequest) -> bool:
        given = request.headers.get("Authorization", "").encode(errors="replace")
        return hmac.compare_digest(given, f"Bearer {token}".encode())

    denial = ThunderloomError.of("denied", "The agent's token is wrong.", "Restart the agent.")
    return Access(has_token, agent.control_routes, RouteTable(), denial)

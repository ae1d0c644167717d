"""Carries one worker's connection to another through TLS, with the two agents' certificates.

The tunnel's entrance is on the source's loopback, and its exit leads to the target's. Relays in
between see only TLS records.
"""

import asyncio
import ssl
from collections.abc import AsyncGenerator, Callable

from thunderloom.cluster.links.port_forward import PortForward, forward_port
from thunderloom.cluster.links.relays import hosts_of
from thunderloom.domain.privacy import LOOPBACK
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.identity import Identity
from thunderloom.node.pairing.roster import Roster
from thunderloom.protocol.peer import OPEN_TUNNEL_ENTRANCE, OPEN_TUNNEL_EXIT, OpenTunnel
from thunderloom.protocol.route_table import RouteTable


class TunnelServer:
    """Each end yields its port, and lasts for as long as its stream is open."""

    def __init__(
        self, identity: Identity, roster: Roster, is_workers_port: Callable[[int], bool]
    ) -> None:
        self._identity = identity
        self._roster = roster
        self._is_workers_port = is_workers_port

    def bind(self, routes: RouteTable) -> None:
        routes.on_stream(OPEN_TUNNEL_ENTRANCE, self.serve_entrance)
        routes.on_stream(OPEN_TUNNEL_EXIT, self.serve_exit)

    def serve_entrance(self, wanted: OpenTunnel) -> AsyncGenerator[int, None]:
        if not any(wanted.address in hosts_of(each) for each in self._roster.peers.values()):
            raise self._refusal(f"{wanted.address} is not an address of a paired Mac")
        tls = self._identity.client_tls(self._certificate_of(wanted.peer))
        onward = wanted.address, wanted.port
        return self._serve(PortForward(LOOPBACK, None, onward, True, onward_tls=tls), wanted.peer)

    def serve_exit(self, wanted: OpenTunnel) -> AsyncGenerator[int, None]:
        """A caller counts only once it has shown the certificate, so a stranger blocks nothing."""
        if not self._is_workers_port(wanted.port):
            raise self._refusal(f"no worker has port {wanted.port}")
        tls = self._identity.server_tls_for(self._certificate_of(wanted.peer))
        onward = LOOPBACK, wanted.port
        return self._serve(PortForward(wanted.address, None, onward, True, tls=tls), wanted.peer)

    async def _serve(self, forward: PortForward, peer_id: str) -> AsyncGenerator[int, None]:
        errors: asyncio.Queue[ssl.SSLError] = asyncio.Queue()
        try:
            async with forward_port(forward, errors.put_nowait) as port:
                yield port
                reason = (await errors.get()).reason
        except OSError as error:
            raise self._refusal(str(error)) from error
        own, other = (
            self._roster.names().get(key, "a Mac") for key in (self._roster.own_id, peer_id)
        )
        cause = f"Data on the link between {other} and {own} was changed on its way ({reason})."
        fix = "Check that link's cable and switch, and who else is on its network."
        raise ThunderloomError.of("link", cause, fix)

    def _certificate_of(self, peer_id: str) -> str:
        if peer_id not in self._roster.peers:
            raise self._refusal("it is not paired with the other end")
        return self._roster.peers[peer_id].certificate

    def _refusal(self, reason: str) -> ThunderloomError:
        name = self._roster.own.name
        cause = f"{name} cannot open an encrypted link: {reason}."
        return ThunderloomError.of("unreachable", cause, "Try again.", name)

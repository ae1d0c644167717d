"""Relays TCP between paired Macs that cannot reach each other: the server and its client."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from itertools import pairwise

from thunderloom.cluster.links.port_forward import PortForward, forward_port
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.pairing.roster import Roster
from thunderloom.protocol.peer import OPEN_RELAY, Leg, OpenRelay, RosterEntry
from thunderloom.protocol.route import Endpoint

MAX_RELAYS = 128


class RelayServer:
    """Serves the relays that other Macs open through this one."""

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._count = 0

    async def serve(self, wanted: OpenRelay) -> AsyncGenerator[int, None]:
        """Yield the relay's port, and keep relaying for as long as this stream is open."""
        splice = self._allowed(wanted)
        self._count += 1
        try:
            async with forward_port(splice) as port:
                yield port
                await asyncio.Future()
        except OSError as error:
            raise self._refusal(str(error)) from error
        finally:
            self._count -= 1

    def _allowed(self, wanted: OpenRelay) -> PortForward:
        peers, inward, onward = self._roster.peers, wanted.inward, wanted.onward
        if inward.source not in peers or onward.target not in peers:
            raise self._refusal("it is not paired with both ends")
        if inward.address not in hosts_of(self._roster.own):
            raise self._refusal(f"{inward.address} is not one of its addresses")
        if onward.address not in hosts_of(peers[onward.target]):
            raise self._refusal(f"{onward.address} is not an address of the Mac to be reached")
        if self._count >= MAX_RELAYS:
            raise self._refusal(f"it holds {MAX_RELAYS} relays already")
        callers = hosts_of(peers[inward.source])
        return PortForward(inward.address, callers, (onward.address, wanted.port), wanted.single)

    def _refusal(self, reason: str) -> ThunderloomError:
        name = self._roster.own.name
        fix = "Join the two Macs by a cable, or put them on one network."
        return ThunderloomError.of("unreachable", f"{name} cannot relay: {reason}.", fix, name)


@asynccontextmanager
async def open_relays(
    endpoint: Callable[[str], Endpoint], legs: Sequence[Leg], port: int, *, single: bool
) -> AsyncIterator[str]:
    """Open a relay at each hop. Yields the host:port that leads to `port` on the last Mac."""
    async with AsyncExitStack() as stack:
        for inward, onward in reversed(list(pairwise(legs))):
            wanted = OpenRelay(inward=inward, onward=onward, port=port, single=single)
            stream = endpoint(inward.target).stream(OPEN_RELAY, wanted)
            port = await stack.enter_async_context(leased_port(stream))
        yield f"{legs[0].address}:{port}"


@asynccontextmanager
async def leased_port(
    ports: AsyncGenerator[int, None], on_error: Callable[[ThunderloomError], None] = lambda _: None
) -> AsyncIterator[int]:
    """Hold a stream open, and yield the port that it gives. On an error, its connections close."""

    async def read_keep_alives() -> None:
        try:
            await anext(ports, None)
        except ThunderloomError as error:
            on_error(error)

    async with aclosing(ports):
        port = await anext(ports, None)
        if port is None:
            raise ThunderloomError.of("unreachable", "A relay closed at once.", "Try again.")
        reading = asyncio.create_task(read_keep_alives())
        try:
            yield port
        finally:
            reading.cancel()
            await asyncio.wait([reading])


def hosts_of(entry: RosterEntry) -> set[str]:
    return {address.rpartition(":")[0] for address in entry.addresses}

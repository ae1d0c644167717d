"""Both ends of a link measurement: a path's latency and rate, or the time of MLX's all-reduce."""

import asyncio
import secrets
import socket
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager

from thunderloom.cluster.links.all_reduce_probe import AllReduceProbe, all_reduce_probe
from thunderloom.cluster.links.byte_counters import carrying_interface, read_byte_counters
from thunderloom.cluster.links.hops import listening_host, open_hop
from thunderloom.cluster.links.relays import open_relays
from thunderloom.cluster.links.tcp_probe import receive_probe, send_probe
from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Interface, Link, LinkKind
from thunderloom.domain.privacy import LOOPBACK
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.peer import (
    OPEN_ALL_REDUCE_PROBE,
    OPEN_PROBE,
    Leg,
    OpenAllReduceProbe,
    OpenProbe,
    ProbeUpdate,
)
from thunderloom.protocol.worker import AllReduceProbeConfig

_KINDS_SLOWEST_FIRST: tuple[LinkKind, ...] = (
    "wifi",
    "other",
    "ethernet",
    "thunderbolt",
    "loopback",
)


class ProbeBusyError(Exception):
    """The other Mac is measuring another link."""


class LinkProber:
    def __init__(self, interfaces: Callable[[], Sequence[Interface]], peers: Peers) -> None:
        self.lock = asyncio.Lock()  # two probes on one Mac would each see half the link
        self.ports: set[int] = set()  # of the all-reduce probes that are running
        self._interfaces = interfaces
        self._peers = peers

    async def measure(self, legs: Sequence[Leg], kinds: Sequence[LinkKind] = ()) -> Link:
        """Measure one path. For a relayed path, `kinds` gives the kind of each leg."""
        last, secret = legs[-1], secrets.token_bytes(16)
        probe = OpenProbe(address=last.address, secret=secret.hex())
        async with aclosing(self._peers.endpoint(last.target).stream(OPEN_PROBE, probe)) as updates:
            port = (await anext(updates, ProbeUpdate())).port
            if port is None:
                raise ProbeBusyError
            async with open_relays(self._peers.endpoint, legs, port, single=True) as address:
                before = read_byte_counters("sent")
                rtt_ms, local = await asyncio.to_thread(send_probe, address, secret)
                arrived = await anext(updates, ProbeUpdate())
        if not arrived.bytes_per_s:
            raise OSError("no rate was measured")
        expected = own.name if (own := self._interface_at(local)) else None
        name = carrying_interface(before, read_byte_counters("sent"), arrived.size_bytes, expected)
        return Link(
            source=legs[0].source,
            target=last.target,
            via=tuple(leg.target for leg in legs[:-1]),
            kind=min(self._kind_of(name), arrived.kind, *kinds, key=_KINDS_SLOWEST_FIRST.index),
            interface=name,
            target_interface=arrived.interface,
            address=last.address,
            misrouted=arrived.misrouted,
            rtt_ms=rtt_ms,
            capacity_bytes_per_s=arrived.bytes_per_s,
        )

    async def receive(self, probe: OpenProbe) -> AsyncGenerator[ProbeUpdate, None]:
        """The other end of `measure`. It yields nothing while this Mac is busy."""
        if self.lock.locked():
            return
        async with self.lock:
            try:
                own, before = self._require_interface(probe.address), read_byte_counters("received")
                with socket.create_server((own.address, 0)) as listener:
                    yield ProbeUpdate(port=listener.getsockname()[1])
                    secret = bytes.fromhex(probe.secret)
                    rate, size_bytes = await asyncio.to_thread(receive_probe, listener, secret)
            except OSError as error:
                raise _failure(error) from error
            name = carrying_interface(before, read_byte_counters("received"), size_bytes, own.name)
        yield ProbeUpdate(
            bytes_per_s=rate,
            size_bytes=size_bytes,
            interface=name,
            kind=self._kind_of(name),
            misrouted=name != own.name,
        )

    async def time_all_reduce_ms(self, out: Link, back: Link) -> float:
        """Time an all-reduce between two probe processes, connected as workers would be."""
        peers, secret = self._peers, secrets.token_hex(32)
        async with (
            self._all_reduce_probe(listening_host(back)) as own,
            open_hop(peers, back, own.port) as to_here,
        ):
            there = listening_host(out)
            request = OpenAllReduceProbe(address=there, neighbour=to_here, secret=secret)
            stream = peers.endpoint(out.target).stream(OPEN_ALL_REDUCE_PROBE, request)
            async with aclosing(stream) as ports:
                if not (port := await anext(ports, None)):
                    raise OSError("the other probe did not start")
                async with open_hop(peers, out, port) as to_there:
                    addresses = to_there, own.address
                    return await own.run(
                        AllReduceProbeConfig(rank=1, addresses=addresses, secret=secret)
                    )

    async def join_all_reduce(self, request: OpenAllReduceProbe) -> AsyncGenerator[int, None]:
        """The other end of `time_all_reduce_ms`. It yields the port of its probe."""
        try:
            async with self._all_reduce_probe(request.address) as own:
                yield own.port
                addresses = own.address, request.neighbour
                await own.run(
                    AllReduceProbeConfig(rank=0, addresses=addresses, secret=request.secret)
                )
        except OSError as error:
            raise _failure(error) from error

    @asynccontextmanager
    async def _all_reduce_probe(self, host: str) -> AsyncIterator[AllReduceProbe]:
        if host != LOOPBACK:
            self._require_interface(host)
        async with all_reduce_probe(host) as probe:
            self.ports.add(probe.port)
            try:
                yield probe
            finally:
                self.ports.discard(probe.port)

    def _interface_at(self, address: str) -> Interface | None:
        return next((item for item in self._interfaces() if item.address == address), None)

    def _require_interface(self, address: str) -> Interface:
        if own := self._interface_at(address):
            return own
        raise OSError(f"{address} is not one of this agent's addresses")

    def _kind_of(self, name: str | None) -> LinkKind:
        return next((item.kind for item in self._interfaces() if item.name == name), "other")


def _failure(error: OSError) -> ThunderloomError:
    return ThunderloomError.of(
        "unreachable", f"A link measurement failed: {error}.", "Measure again."
    )

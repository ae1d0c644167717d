"""Rendezvous: starting one replica's workers, and giving them each other's addresses."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Protocol

from thunderloom.cluster.links.hops import listening_host, open_hop
from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Link
from thunderloom.domain.privacy import LOOPBACK
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.ring import Ring
from thunderloom.protocol import peer

Links = Mapping[tuple[str, str], Link]  # by the names of the source and the target


class ReplicaWorkers(Protocol):
    """The workers of one replica."""

    async def host(self, node: str, address: str | None, secret: str) -> None:
        """Run the node's worker. Never returns: it raises when the worker ends."""

    async def ports(self) -> dict[str, int | None]:
        """Each worker's listening port, once all of them are prepared."""

    async def join(self, node: str, addresses: tuple[str, ...]) -> None: ...


async def find_links(
    peers: Peers, hops: Sequence[tuple[str, str]], remeasure: bool, encrypts_all: bool
) -> Links:
    links: dict[tuple[str, str], Link] = {}
    for source, target in hops:
        is_due = remeasure and (target, source) not in links  # one measurement covers both ways
        request = peer.FindLink(target=peers.id_of(target) or "", remeasure=is_due)
        link = await peers.endpoint_by_name(source).call(peer.FIND_LINK, request)
        links[source, target] = (
            link.model_copy(update={"encrypted": True}) if encrypts_all else link
        )
    return links


async def run_over_tcp(members: ReplicaWorkers, ring: Ring, links: Links, peers: Peers) -> None:
    hosts = {target: listening_host(link) for (_, target), link in links.items()}
    async with _connected(members, ring, hosts, links, peers) as (listening, onward):
        # Join in rank order: the last rank connects first, and waits a second if it is too early.
        for node in ring.nodes:
            addresses = (onward.get((node, other), listening[other]) for other in hosts)
            await members.join(node, tuple(addresses))


async def run_over_rdma(members: ReplicaWorkers, ring: Ring, peers: Peers, remeasure: bool) -> None:
    """JACCL's meeting at rank 0 has no authentication of its own, so it is always tunnelled."""
    first, *others = ring.nodes
    hops = [(node, first) for node in others]
    links = await find_links(peers, hops, remeasure, encrypts_all=True)
    async with _connected(members, ring, {first: LOOPBACK}, links, peers) as (listening, onward):
        for node in ring.nodes:
            await members.join(node, (listening[first], *onward.values()))


@asynccontextmanager
async def _connected(
    members: ReplicaWorkers, ring: Ring, hosts: Mapping[str, str], links: Links, peers: Peers
) -> AsyncIterator[tuple[dict[str, str], dict[tuple[str, str], str]]]:
    """Yield the host:port at which each worker listens, and to which each link's source connects.

    It exits only with an exception group, when a worker or a tunnel fails.
    """
    secret, errors = secrets.token_hex(32), asyncio.Queue[ThunderloomError]()

    async def raise_first_error() -> None:
        raise await errors.get()

    async with AsyncExitStack() as hops, asyncio.TaskGroup() as group:
        group.create_task(raise_first_error())
        for node in ring.nodes:
            group.create_task(members.host(node, hosts.get(node), secret))
        ports, onward = await members.ports(), {}
        for (source, target), link in links.items():
            hop = open_hop(peers, link, ports[target] or 0, errors.put_nowait)
            onward[source, target] = await hops.enter_async_context(hop)
        yield {node: f"{host}:{ports[node]}" for node, host in hosts.items()}, onward

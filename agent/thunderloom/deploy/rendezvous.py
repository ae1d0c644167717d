"""Rendezvous: starting one replica's workers, and giving them each other's addresses."""

import asyncio
import secrets
from contextlib import AsyncExitStack
from typing import Protocol

from thunderloom.cluster.links.hops import ring_addresses
from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Link
from thunderloom.domain.ring import Ring
from thunderloom.domain.transport import JacclConfig
from thunderloom.protocol import peer


class ReplicaWorkers(Protocol):
    """The workers of one replica."""

    async def host(self, node: str, address: str | None, secret: str) -> None:
        """Run the node's worker. Never returns: it raises when the worker ends."""

    async def ports(self) -> dict[str, int | None]:
        """Each worker's listening port, once all of them are prepared."""

    async def join(self, node: str, addresses: tuple[str, ...]) -> None: ...


async def find_links(peers: Peers, ring: Ring, remeasure: bool) -> dict[tuple[str, str], Link]:
    """Each rank's incoming link, in rank order, keyed by (source, target) node names."""
    links = {}
    for source, target in ring.hops:
        request = peer.FindLink(target=peers.id_of(target) or "", remeasure=remeasure)
        links[source, target] = await peers.endpoint_by_name(source).call(peer.FIND_LINK, request)
        remeasure = (
            remeasure and len(ring.nodes) > 2
        )  # with two nodes, one measurement covers both ways
    return links


async def run_over_tcp(
    members: ReplicaWorkers, ring: Ring, links: dict[tuple[str, str], Link], peers: Peers
) -> None:
    incoming = {target: link for (_, target), link in links.items()}
    secret = secrets.token_hex(32)
    async with AsyncExitStack() as relays, asyncio.TaskGroup() as group:
        for node in ring.nodes:
            address = incoming[node].address if incoming else None
            group.create_task(members.host(node, address, secret))
        ports = await members.ports()
        opening = ring_addresses(peers, list(incoming.values()), [ports[n] or 0 for n in incoming])
        addresses_by_node = dict(
            zip(incoming, await relays.enter_async_context(opening), strict=True)
        )
        # Join in rank order: the last rank connects first, and waits a second if it is too early.
        for node in ring.nodes:
            await members.join(node, addresses_by_node.get(node, ()))


async def run_over_rdma(members: ReplicaWorkers, ring: Ring, fabric: JacclConfig) -> None:
    first, secret = ring.nodes[0], secrets.token_hex(32)
    async with asyncio.TaskGroup() as group:
        for node in ring.nodes:
            address = fabric.meeting_hosts[0] if node == first else None
            group.create_task(members.host(node, address, secret))
        port = (await members.ports())[first]
        for node in ring.nodes:
            await members.join(node, tuple(f"{host}:{port}" for host in fabric.meeting_hosts))

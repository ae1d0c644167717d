"""The hop from one worker to the next: its legs, the relays between them, and its tunnel."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import pairwise

from thunderloom.cluster.links.relays import leased_port, open_relays
from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Link
from thunderloom.domain.privacy import LOOPBACK
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol import peer
from thunderloom.protocol.peer import FIND_LINK, FindLink, Leg, OpenTunnel


async def links_along(peers: Peers, route: Sequence[str]) -> list[Link]:
    """The chosen link from each of these nodes to the next."""
    return [
        await peers.endpoint(source).call(FIND_LINK, FindLink(target=target))
        for source, target in pairwise(route)
    ]


async def legs_of(peers: Peers, link: Link) -> list[Leg]:
    if not link.via:
        return [Leg.of(link)]
    route = (link.source, *link.via, link.target)
    return [Leg.of(each) for each in await links_along(peers, route)]


def listening_host(link: Link) -> str:
    """Where the worker at the link's target listens."""
    return LOOPBACK if link.encrypted else link.address


@asynccontextmanager
async def open_hop(
    peers: Peers,
    link: Link,
    port: int,
    on_error: Callable[[ThunderloomError], None] = lambda _: None,
) -> AsyncIterator[str]:
    """Yield the host:port that leads the link's source to the worker that listens on `port`."""
    if not link.encrypted:
        yield f"{link.address}:{port}"
        return
    source, target = peers.endpoint(link.source), peers.endpoint(link.target)
    legs = await legs_of(peers, link)
    async with AsyncExitStack() as stack:
        wanted = OpenTunnel(peer=link.source, address=legs[-1].address, port=port)
        lease = leased_port(target.stream(peer.OPEN_TUNNEL_EXIT, wanted), on_error)
        port = await stack.enter_async_context(lease)
        relays = open_relays(peers.endpoint, legs, port, single=True)
        host, _, first_port = (await stack.enter_async_context(relays)).rpartition(":")
        wanted = OpenTunnel(peer=link.target, address=host, port=int(first_port))
        lease = leased_port(source.stream(peer.OPEN_TUNNEL_ENTRANCE, wanted), on_error)
        yield f"{LOOPBACK}:{await stack.enter_async_context(lease)}"

"""The hop from one worker to the next: a single leg, or several with relays between them."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import pairwise

from thunderloom.cluster.links.relays import open_relays
from thunderloom.cluster.peers import Peers
from thunderloom.domain.node import Link
from thunderloom.protocol.peer import FIND_LINK, FindLink, Leg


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


@asynccontextmanager
async def ring_addresses(
    peers: Peers, incoming: Sequence[Link], ports: Sequence[int]
) -> AsyncIterator[list[tuple[str, ...]]]:
    """Yields, for each rank, the host:port of every rank in the ring.

    The lists differ where a link is relayed: its source connects to the first relay instead of
    the next rank. The relays stay open until the context exits.
    """
    listening = [f"{link.address}:{port}" for link, port in zip(incoming, ports, strict=True)]
    addresses = [list(listening) for _ in listening]
    async with AsyncExitStack() as relays:
        for rank, link in enumerate(incoming):
            relay = open_relays(
                peers.endpoint, await legs_of(peers, link), ports[rank], single=True
            )
            addresses[rank - 1][rank] = await relays.enter_async_context(relay)
        yield list(map(tuple, addresses))

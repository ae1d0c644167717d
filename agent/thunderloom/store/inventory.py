"""The cluster's inventory of models, gathered from every Mac while a client watches it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from thunderloom.cluster.peers import Peers
from thunderloom.domain.inventory import Inventory, NodeInventory
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.protocol.model_files import NODE_INVENTORY
from thunderloom.protocol.route import Empty

_POLL_S = 1.0  # how often to check for Macs that have come or gone


async def watch_inventory(
    status: Callable[[], Status], peers: Peers
) -> AsyncGenerator[Inventory, None]:
    """Yield each change. The first waits until every online Mac has answered or failed."""
    by_node: dict[str, NodeInventory] = {}
    followers: dict[str, asyncio.Task[None]] = {}
    changed, last = asyncio.Event(), None

    async def follow(node_id: str, name: str) -> None:
        try:
            async with aclosing(peers.endpoint(node_id).stream(NODE_INVENTORY, Empty())) as stream:
                async for by_node[node_id] in stream:
                    changed.set()
        except ThunderloomError as error:
            by_node[node_id] = NodeInventory(node=name, online=False, problem=error.problems[0])
            changed.set()
            await asyncio.sleep(_POLL_S)

    try:
        while True:
            changed.clear()
            nodes = status().nodes
            for node in nodes:
                if node.online and (node.id not in followers or followers[node.id].done()):
                    followers[node.id] = asyncio.create_task(follow(node.id, node.name))
            if all(node.id in by_node for node in nodes if node.online):
                inventory = Inventory(
                    shelves=tuple(
                        by_node[node.id]
                        if node.online
                        else NodeInventory(node=node.name, online=False)
                        for node in nodes
                    )
                )
                if inventory != last:
                    yield (last := inventory)
            timer = asyncio.get_running_loop().call_later(_POLL_S, changed.set)
            await changed.wait()
            timer.cancel()
    finally:
        for task in followers.values():
            task.cancel()


async def read_inventory(status: Callable[[], Status], peers: Peers) -> Inventory:
    async with aclosing(watch_inventory(status, peers)) as inventories:
        return await anext(inventories)

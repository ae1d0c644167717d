"""Many clients, and one disturbance after another: no hang, wrong token, orphan or leak."""

import asyncio
import random
import time
from collections import defaultdict
from itertools import chain

import psutil

from tests.soak.crowd import Crowd, questions
from tests.soak.disturbances import Disturbances
from tests.soak.site import MACS, site
from tests.support.cluster import deploy, eventually
from thunderloom.domain.units import MB
from thunderloom.protocol.client import Client

HANG_S = 200
# A Mac's size goes up and down with the coordinator's role, which brings a history of samples and
# its hand-over, so that has a ceiling. The laptop never coordinates, so its size is flat.
MOST_GROWTH_BYTES = 110 * MB
MOST_DRIFT_BYTES = 15 * MB


def soak(folder, model, kinds, clients, seed):
    with site(folder) as place:
        counts = place.hosts["laptop"].run(_soak(place, model, kinds, clients, seed))
        assert not place.processes()
    return counts


async def _soak(place, model, kinds, clients, seed):
    async with place.running() as client:
        deployment = await deploy(client, model, "ash:0-2,birch:3-5", context_tokens=4096)
        crowd = Crowd(client, deployment, await questions(client, deployment, clients), clients)
        disturbances = Disturbances(place, client, crowd, random.Random(seed))
        sizes = defaultdict(list)
        async with asyncio.TaskGroup() as group:
            asking = group.create_task(crowd.run(seed))
            await crowd.all_go_on()
            for number, kind in enumerate(kinds, 1):
                began = time.monotonic()
                print(f"{number} {kind}: {deployment.plan} under {deployment.coordinator}", end="")
                try:
                    async with asyncio.timeout(HANG_S):
                        await getattr(disturbances, kind)(deployment)
                        deployment = await _settled(place, client, crowd)
                except TimeoutError:
                    raise AssertionError(
                        f"It hangs: {(await client.status()).deployments}"
                    ) from None
                for agent in place.agents.values():
                    process = psutil.Process(agent.pid)
                    sizes[agent.pid].append((process.memory_info().rss, process.num_fds()))
                print(f", {time.monotonic() - began:.0f} s", flush=True)
            asking.cancel()
        await client.stop(deployment.id)
        await eventually(lambda: place.processes() == {each.pid for each in place.agents.values()})
    return dict(crowd.counts) | _growth(sizes, place.agents["laptop"].pid, clients)


async def _settled(place, client, crowd):
    """Every Mac is back, every client has had a token, and only the plan's workers are left."""

    def is_whole(status):
        states = [deployment.state for deployment in status.deployments]
        return states == ["ready"] and all(node.online for node in status.nodes)

    while True:
        await client.wait_for(is_whole)
        await crowd.all_go_on()
        status = await client.status()
        workers = {worker.pid for each in status.deployments for worker in each.workers}
        agents = {agent.pid for agent in place.agents.values()}
        if is_whole(status) and place.processes() == workers | agents:
            views = [await place.ask(name, Client.status) for name in MACS]
            if {_identity(view) for view in views} == {_identity(status)}:
                return status.deployments[0]


def _identity(status):
    return tuple((each.id, each.epoch, each.coordinator, each.plan) for each in status.deployments)


def _growth(sizes, laptop, clients):
    fresh, files = map(min, zip(*chain(*sizes.values()), strict=True))
    largest, most_files = map(max, zip(*chain(*sizes.values()), strict=True))
    own = [size for size, _ in sizes[laptop]]
    drift = own[-1] - own[len(own) // 2]
    assert largest - fresh < MOST_GROWTH_BYTES, sizes
    assert drift < MOST_DRIFT_BYTES, own
    assert most_files - files < 3 * clients + 30, sizes
    return {
        "MB of the smallest and the largest agent": (fresh // MB, largest // MB),
        "MB that the laptop grew in the second half": drift // MB,
    }

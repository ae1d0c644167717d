"""`make recovery`: recovery times. It needs root on Linux, and an idle machine."""

import argparse
import asyncio
import os
import signal
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from itertools import pairwise
from pathlib import Path
from statistics import median

from tests.soak.site import MEGABITS, site
from tests.support.cluster import STORY, ask, deploy, request_for, until
from thunderloom.domain.plan import Plan
from thunderloom.domain.request import Finished, Interrupted, Token

MODEL = "smollm2-135m"
PLAN = "ash:0-14,birch:15-29"
LENGTH = {"min_tokens": 48, "max_tokens": 48}


class Faults:
    """Each is injected after token 10. What it puts on `undo` runs when the reply has ended."""

    def __init__(self, place, client, deployment, undo):
        self._place, self._client, self._deployment, self._undo = place, client, deployment, undo
        self._follower, *_, self._leader = deployment.workers
        self._other = min(set(deployment.plan.nodes) - {deployment.coordinator})

    async def move_the_boundary_by_five_layers(self):
        await self._apply("ash:0-19,birch:20-29")

    async def switch_to_tensor(self):
        await self._apply("ash+birch:0-29")

    async def add_a_mac(self):
        await self._apply("ash:0-9,cedar:10-19,birch:20-29")

    async def free_the_coordinator(self):
        name = self._deployment.coordinator
        settings = (await self._client.status()).node(name).settings
        self._undo.push_async_callback(self._client.configure, name, settings)
        await self._client.free(name)

    async def kill_the_follower(self):
        os.kill(self._follower.pid, signal.SIGKILL)

    async def kill_the_leader(self):
        os.kill(self._leader.pid, signal.SIGKILL)

    async def kill_the_other_agent(self):
        self._kill_agent(self._other)

    async def suspend_the_follower(self):
        os.kill(self._follower.pid, signal.SIGSTOP)

    async def drop_the_other_macs_packets(self):
        self._undo.enter_context(self._place.hosts[self._other].dropping_packets("lan", MEGABITS))

    async def reset_a_ring_connection(self):
        assert self._place.hosts[self._follower.node].reset_connection(self._follower.pid)

    async def kill_the_coordinator(self):
        self._kill_agent(self._deployment.coordinator)

    async def freeze_the_coordinator(self):
        agent = self._place.agents[self._deployment.coordinator]
        for pid in agent.pid, self._worker_on(self._deployment.coordinator).pid:
            self._undo.callback(os.kill, pid, signal.SIGCONT)
            os.kill(pid, signal.SIGSTOP)

    async def cut_off_the_coordinator(self):
        self._undo.enter_context(self._place.partitioned([self._deployment.coordinator]))

    def _worker_on(self, name):
        return next(each for each in self._deployment.workers if each.node == name)

    async def _apply(self, plan):
        await self._client.deploy(self._deployment.request(Plan.parse(plan)))

    def _kill_agent(self, name):
        self._undo.push_async_callback(self._place.start, name)
        self._undo.push_async_callback(self._place.agents[name].stop)
        os.kill(self._place.agents[name].pid, signal.SIGKILL)


async def disturbed(client, deployment, fault, expected):
    """Seconds, by what they measure."""
    found, times = {}, []
    async for event in client.generate(deployment.id, request_for(STORY, **LENGTH)):
        if isinstance(event, Token):
            times.append(time.monotonic())
            if len(times) == 10:
                injection = asyncio.create_task(fault())
        elif isinstance(event, Interrupted):
            found.setdefault("noticed", time.monotonic() - times[9])
        elif isinstance(event, Finished):
            assert event.result.token_ids == expected.token_ids
            found["longest pause"] = max(later - then for then, later in pairwise(times))
    await injection
    return found


async def measure(place, runs, names, plan):
    def is_whole(status):
        are_there = all(node.online and not node.settings.paused for node in status.nodes)
        return are_there and all(each.state == "ready" for each in status.deployments)

    async with place.running() as client:
        expected = await ask(client, await deploy(client, MODEL, plan), STORY, **LENGTH)
        for name in names:
            seconds = defaultdict(list)
            for _ in range(runs):
                await until(client, is_whole, 120)
                deployment = await deploy(client, MODEL, plan)
                async with AsyncExitStack() as undo:
                    fault = getattr(Faults(place, client, deployment, undo), name)
                    found = await disturbed(client, deployment, fault, expected)
                for what, value in found.items():
                    seconds[what].append(value)
            spans = (
                f"{what} {median(each):.2f} s ({min(each):.2f} to {max(each):.2f})"
                for what, each in seconds.items()
            )
            print(f"{name.replace('_', ' ')}: {'; '.join(spans)}", flush=True)


if __name__ == "__main__":
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=[n for n in vars(Faults) if n[0] != "_"])
    parser.add_argument("--plan", default=PLAN, help="on the Macs ash, birch and cedar")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, site(Path(scratch)) as macs:
        macs.hosts["laptop"].run(measure(macs, options.runs, options.faults, options.plan))

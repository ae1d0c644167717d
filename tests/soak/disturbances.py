"""What people and accidents do to a running deployment. Each leaves every Mac in order again."""

import asyncio
import os
import signal
from contextlib import suppress
from itertools import pairwise

from tests.soak.site import MACS, MEGABITS
from tests.support.checkpoints import TINY_LLAMA
from thunderloom.domain.plan import Plan

# A stage's Macs, by their places in a shuffled list.
_SHAPES = ["0", "0,1", "0,1,2", "01", "012", "01,2", "0,12", "0,1,0,1", "0;1", "0,1;2"]


class Disturbances:
    def __init__(self, site, client, crowd, chance):
        self._site, self._client, self._crowd, self._chance = site, client, crowd, chance

    async def move_layers(self, deployment):
        replicas = [[stage.nodes for stage in each.stages] for each in deployment.plan.replicas]
        await self._apply(deployment, replicas)

    async def switch_plan(self, deployment, at="laptop"):
        macs = self._chance.sample(MACS, len(MACS))
        replicas = [
            [[macs[int(place)] for place in stage] for stage in replica.split(",")]
            for replica in self._chance.choice(_SHAPES).split(";")
        ]
        await self._apply(deployment, replicas, at)

    async def free_a_mac(self, deployment):
        name = self._chance.choice(deployment.plan.nodes)
        await self._client.free(name)
        await self._configure(name, paused=False)

    async def lower_a_memory_limit(self, deployment):
        name = self._chance.choice(deployment.plan.nodes)
        before = await self._configure(name, memory_limit_bytes=1 << 20)
        await self._runs_without(name)
        await self._configure(name, memory_limit_bytes=before.memory_limit_bytes)

    async def kill_a_worker(self, deployment):
        await self._signal(deployment, signal.SIGKILL)

    async def suspend_a_worker(self, deployment):
        await self._signal(deployment, signal.SIGSTOP)

    async def kill_a_worker_in_a_change(self, deployment):
        await self._chance.choice([self.move_layers, self.switch_plan])(deployment)
        await self._kill_one_soon()

    async def kill_a_worker_in_a_recovery(self, deployment):
        await self.kill_a_worker(deployment)
        await self._kill_one_soon()

    async def change_twice(self, deployment):
        await self.switch_plan(deployment)
        await asyncio.sleep(self._chance.uniform(0, 2))
        await self.switch_plan(deployment)

    async def reset_a_connection(self, deployment):
        worker = self._chance.choice(deployment.workers)
        if self._site.hosts[worker.node].reset_connection(worker.pid):
            await self._notices(deployment)

    async def kill_an_agent(self, deployment):
        await self._kill_agent(self._chance.choice(deployment.plan.nodes))

    async def kill_the_coordinator(self, deployment):
        await self._kill_agent(deployment.coordinator)

    async def freeze_the_coordinator(self, deployment):
        pid = self._site.agents[deployment.coordinator].pid
        os.kill(pid, signal.SIGSTOP)
        try:
            await self._is_missed(deployment.coordinator)
        finally:
            os.kill(pid, signal.SIGCONT)

    async def drop_packets(self, deployment):
        name = self._chance.choice(deployment.plan.nodes)
        with self._site.hosts[name].dropping_packets("lan", MEGABITS):
            await self._is_missed(name)

    async def partition(self, deployment):
        """The coordinator is on the far side, and sometimes gets a command there."""
        others = [name for name in MACS if name != deployment.coordinator]
        far = [deployment.coordinator, *self._chance.sample(others, self._chance.randrange(2))]
        with self._site.partitioned(far):
            for name in far:
                await self._is_missed(name)
            if self._chance.random() < 0.5:
                await self._apply(deployment, [[far[:1]]], at=far[-1])

    async def race_commands(self, deployment):
        await asyncio.gather(*(self.switch_plan(deployment, at=name) for name in self._site.hosts))

    async def _kill_agent(self, name):
        os.kill(self._site.agents[name].pid, signal.SIGKILL)
        await self._site.agents[name].stop()
        await self._is_missed(name)
        await self._site.start(name)

    async def _is_missed(self, name):
        await self._client.wait_for(lambda status: not status.node(name).online)
        await self._runs_without(name)

    async def _runs_without(self, name):
        await self._until(lambda now: now.state == "ready" and name not in now.plan.nodes)
        await self._crowd.all_go_on()

    async def _apply(self, deployment, replicas, at="laptop"):
        plan = Plan.parse(";".join(map(self._cut, replicas)))
        await self._site.ask(at, lambda client: client.deploy(deployment.request(plan)))

    def _cut(self, stages):
        layers, chance = TINY_LLAMA["num_hidden_layers"], self._chance
        cuts = sorted(chance.sample(range(1, layers), len(stages) - 1))
        return ",".join(
            "+".join(f"{name}*{chance.randint(1, 3)}" if names[1:] else name for name in names)
            + f":{first}-{stop - 1}"
            for names, (first, stop) in zip(stages, pairwise([0, *cuts, layers]), strict=True)
        )

    async def _configure(self, name, **changes):
        before = (await self._client.status()).node(name).settings
        settings = before.model_copy(update=changes)
        await self._client.configure(name, settings)
        await self._client.wait_for(lambda status: status.node(name).settings == settings)
        return before

    async def _signal(self, deployment, signal_number):
        os.kill(self._chance.choice(deployment.workers).pid, signal_number)
        await self._notices(deployment)

    async def _kill_one_soon(self):
        await asyncio.sleep(self._chance.uniform(0, 2))
        place = self._chance.randrange(6)
        now = await self._until(lambda now: any(worker.pid for worker in now.workers))
        pids = {worker.pid for worker in now.workers} & self._site.processes()
        with suppress(ProcessLookupError, ZeroDivisionError):  # they may all have just ended
            os.kill(sorted(pids)[place % len(pids)], signal.SIGKILL)

    async def _notices(self, deployment):
        await self._until(lambda now: now.epoch > deployment.epoch or now.state != "ready")

    async def _until(self, condition):
        status = await self._client.wait_for(lambda status: any(map(condition, status.deployments)))
        return status.deployments[0]


KINDS = [name for name in vars(Disturbances) if not name.startswith("_")]

"""Two hosts on one machine, joined by one cable of known speed."""

import time
from contextlib import aclosing, contextmanager
from dataclasses import dataclass

from tests.support.cluster import deploy, request_for, until
from tests.support.network import Host, network
from thunderloom.protocol.client import Client

MEGABITS = 100
FAR_ADDRESS = "10.77.0.2"


@dataclass(frozen=True)
class Cable:
    near: Host
    far: Host
    started_s: float  # when the second agent's process was started


@contextmanager
def agents_on_a_cable(folder, megabits=MEGABITS):
    with network(folder) as net:
        near, far = net.host("near"), net.host("far")
        net.cable(near, far, "10.77.0", megabits)
        net.start_agents(near)
        started_s = time.monotonic()
        net.start_agents(far)
        yield Cable(near, far, started_s)


def find_each_other(cable):
    """Each host's status, once it sees the other."""

    async def look_around(home):
        async with Client(home) as client:
            return await until(client, lambda status: status.nearby or len(status.nodes) > 1)

    return [host.run(look_around(host.home)) for host in (cable.near, cable.far)]


def ask_and_count(cable, model, plan, message, max_tokens):
    """A reply, the bytes in its samples, those that the interfaces sent meanwhile, and the link."""
    code = find_each_other(cable)[1].pairing_code

    def sent_bytes():
        return cable.near.sent_bytes("to-far") + cable.far.sent_bytes("to-near")

    def tokens_in(samples):
        """A step yields several tokens when its draft tokens are accepted."""
        return sum(sample.yielded for sample in samples if sample.token_index is not None)

    async def ask():
        async with Client(cable.near.home) as client:
            if code:
                await client.pair(FAR_ADDRESS, code)
            deployment = await deploy(client, model, plan)
            request, samples = request_for(message, max_tokens=max_tokens), []
            before = sent_bytes()
            result = [event async for event in client.generate(deployment.id, request)][-1].result
            async with aclosing(client.samples(deployment.id)) as batches:
                while tokens_in(samples) < result.completion_tokens:
                    samples += await anext(batches)
            counted = sent_bytes() - before
            plotted = sum(item.bytes for sample in samples for item in sample.links)
            return result, plotted, counted, (await client.status()).link("far", "near")

    return cable.near.run(ask())

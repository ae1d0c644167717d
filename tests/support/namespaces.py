"""Two hosts on one machine, joined by one cable of known speed."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

from tests.support.cluster import until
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

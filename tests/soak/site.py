"""Three Macs that hold layers and a laptop that only asks: network namespaces on one switch."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress

import psutil

from tests.support.cluster import until
from tests.support.network import network
from thunderloom.protocol.client import Client

MACS = ("ash", "birch", "cedar")
MEGABITS = 1000


class Site:
    def __init__(self, folder, hosts):
        self.hosts = {host.name: host for host in hosts}
        self.agents = {}
        self._folder = folder

    async def start(self, name):
        role = "dedicated" if name in MACS else "never"
        options = "--role", role, "--memory-limit", "4GB"
        self.agents[name] = await asyncio.to_thread(self.hosts[name].spawn_agent, *options)
        await self.agents[name].started()

    @asynccontextmanager
    async def running(self):
        """Gives the laptop's client. Enter it in the laptop's namespace."""
        try:
            await asyncio.gather(*map(self.start, self.hosts))
            async with Client(self.hosts["laptop"].home) as client:
                for number, name in enumerate(MACS, 1):
                    code = (await self.ask(name, Client.status)).pairing_code
                    await client.pair(f"10.88.0.{number}", code)
                await until(client, lambda status: len(status.links) >= len(MACS) * 4, 120)
                yield client
        finally:
            await asyncio.gather(*(agent.stop() for agent in self.agents.values()))

    def processes(self):
        """The ids of all that run from these Macs' state folders, orphans included."""
        found = set()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(str(self._folder)):
                    found.add(process.pid)
        return found

    async def ask(self, name, call):
        """The result of `call(client)`, with a client of that Mac's own."""

        async def at_that_mac():
            async with Client(self.hosts[name].home) as client:
                return await call(client)

        return await asyncio.to_thread(self.hosts[name].run, at_that_mac())

    @contextmanager
    def partitioned(self, side):
        """The Macs in `side` reach each other, and none of the rest."""
        addresses = {name: f"10.88.0.{number}" for number, name in enumerate(self.hosts, 1)}
        cuts = [(a, b) for a in addresses for b in addresses if (a in side) != (b in side)]
        nowhere = "lladdr", "02:00:00:00:00:00", "dev", "lan"  # so that nothing is told
        for name, other in cuts:
            self.hosts[name].ip("neighbour", "replace", addresses[other], *nowhere)
        try:
            yield
        finally:
            for name, other in cuts:
                self.hosts[name].ip("neighbour", "delete", addresses[other], "dev", "lan")


@contextmanager
def site(folder):
    with network(folder) as net:
        hosts = [net.host(name) for name in (*MACS, "laptop")]
        net.lan(hosts, "10.88.0", MEGABITS)
        yield Site(folder, hosts)

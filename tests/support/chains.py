"""Using a cluster of namespaces as a person would, while counting what its interfaces send."""

from tests.support.cluster import ask, deploy, stop_all, until
from tests.support.network import can_make_namespaces
from thunderloom.protocol.client import Client

SLOW_MEGABITS, FAST_MEGABITS = 20, 400
MESSAGE = "The keeper climbed the stairs and lit the lamp. " * 80
REPLY_TOKENS = 8
NO_NAMESPACES = {"condition": not can_make_namespaces(), "reason": "needs root on Linux"}


def using(host, action):
    """What `action` gives for a client of that host's agent."""

    async def act():
        async with Client(host.home) as client:
            return await action(client)

    return host.run(act())


def wait_until(host, condition):
    return using(host, lambda client: until(client, condition, timeout_s=60))


def pair(host, other, address):
    code = using(other, Client.status).pairing_code
    using(host, lambda client: client.pair(address, code))


def ask_and_count(host, model, plan, interfaces, on_ready=lambda: None):
    """A reply, and what each (host, interface) sent meanwhile, by their names."""

    def counts():
        return {(each.name, name): each.sent_bytes(name) for each, name in interfaces}

    async def run(client):
        deployment = await deploy(client, model, plan)
        on_ready()
        before = counts()
        result = await ask(client, deployment, MESSAGE, max_tokens=REPLY_TOKENS)
        sent = {end: count - before[end] for end, count in counts().items()}
        await stop_all(client)
        return result, sent

    return using(host, run)

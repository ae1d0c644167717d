"""A cable that collapses under a running model, between hosts that also share a slower network."""

import pytest

from tests.support.cluster import ask, deploy, until
from tests.support.network import can_make_namespaces, network
from thunderloom.protocol.client import Client

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="needs root on Linux")

MESSAGE = "The keeper climbed the stairs and lit the lamp. " * 40


def test_a_collapsed_cable_is_named_and_the_model_moves_to_the_other_path(tmp_path, tiny_model):
    def interfaces_in_use(status):
        (deployment,) = status.deployments
        links = (link for transport in deployment.transports for link in transport.links)
        return deployment.state == "ready" and {link.interface for link in links}

    async def pairing_code():
        async with Client(far.home) as client:
            return (await client.status()).pairing_code

    async def collapse(code):
        async with Client(near.home) as client:
            await client.pair("10.76.0.2", code)
            deployment = await deploy(client, tiny_model, "far:0-2,near:3-5")
            assert interfaces_in_use(await client.status()) == {"to-far", "to-near"}
            far.limit_rate("to-near", 1, burst="4kb")
            await ask(client, deployment, MESSAGE, max_tokens=1)
            return await until(client, lambda status: interfaces_in_use(status) == {"lan"}, 90)

    with network(tmp_path) as net:
        near, far = net.host("near"), net.host("far")
        net.cable(near, far, "10.77.0", 400)
        net.lan([near, far], "10.76.0", 40)
        net.start_agents(near, far)
        status = near.run(collapse(far.run(pairing_code())))

    assert {path.interface for path in status.paths if status.uses(path)} == {"lan"}
    (warning,) = (each for each in status.warnings if each.code == "link")
    assert "link from far to near has fallen from" in warning.cause
    assert "to-near" in warning.fix

"""Two agents on separate hosts, joined by a network of known speed."""

from contextlib import aclosing

import pytest

from tests.support import chains
from tests.support.cluster import ask, deploy
from tests.support.network import network
from tests.support.reference import greedy_tokens
from tests.support.wiretap import AGENT_PORT, tapped_lan

pytestmark = pytest.mark.skipif(**chains.NO_NAMESPACES)

MEGABITS, TOKENS = 100, 16


def test_hosts_find_each_other_answer_and_count_their_bytes(tmp_path, tiny_model):
    async def ask_and_count(client):
        deployment, samples = await deploy(client, tiny_model, "far:0-2,near:3-5"), []
        tap.take()
        result = await ask(client, deployment, chains.MESSAGE, max_tokens=TOKENS)
        async with aclosing(client.samples(deployment.id)) as batches:
            while sum(each.yielded for each in samples if each.token_index is not None) < TOKENS:
                samples += await anext(batches)
        plotted = sum(link.bytes for sample in samples for link in sample.links)
        assert plotted == pytest.approx(tap.worker_bytes, rel=0.05)
        assert result.token_ids == greedy_tokens(tiny_model, chains.MESSAGE, TOKENS)
        return (await client.status()).link("far", "near")

    with network(tmp_path) as net:
        near, far = hosts = net.host("near"), net.host("far")
        with tapped_lan(net, hosts, "10.7.0", MEGABITS) as tap:
            net.start_agents(*hosts)
            near_view, far_view = (chains.wait_until(host, lambda s: s.nearby) for host in hosts)
            assert near_view.nearby[0].addresses == (f"10.7.0.2:{AGENT_PORT}",)
            assert far_view.nearby[0].name == "near"
            chains.pair(near, far, "10.7.0.2")
            link = chains.using(near, ask_and_count)
    assert link.interface == "tap7"
    assert link.capacity_bytes_per_s * 8e-6 < 1.2 * MEGABITS  # a bare veth gives 10,000

"""Fixtures that give a test real agents. tests/conftest.py loads them as a plugin."""

import pytest

from tests.support.cluster import running_nodes, stop_all, until
from tests.support.in_process import agents_in
from tests.support.network import network
from thunderloom.domain.node import NodeSettings
from thunderloom.protocol.client import Client


@pytest.fixture(scope="session")
def cluster_home(tmp_path_factory):
    with running_nodes(tmp_path_factory.mktemp("cluster"), 4) as home:
        yield home


@pytest.fixture
async def client(cluster_home):
    """A client of four shared nodes, on which nothing is left deployed."""
    async with Client(cluster_home) as client:
        yield client
        await stop_all(client)


@pytest.fixture
async def start(tmp_path):
    """Starts a named agent in this process."""
    async with agents_in(tmp_path) as start:
        yield start


@pytest.fixture
def net(tmp_path):
    """A builder of network namespaces and of the cables between them."""
    with network(tmp_path) as net:
        yield net


@pytest.fixture
async def node2_settings(client):
    before = (await client.status()).node("node2").settings

    async def change(**settings):
        await client.configure("node2", NodeSettings(**settings))
        await until(client, lambda s: s.node("node2").settings == NodeSettings(**settings))

    yield change
    await change(**before.model_dump())

import asyncio
import socket

import pytest

from tests.api.clients import clients_of
from tests.api.scripted import ScriptedAgent
from tests.support.cluster import deploy, running_nodes
from thunderloom.api.delivery import KeepAliveTiming
from thunderloom.api.server import ApiServer
from thunderloom.domain.api import ApiSettings
from thunderloom.protocol.client import Client


def pytest_configure(config):
    # OpenAI's client calls its own Completions deprecated.
    config.addinivalue_line("filterwarnings", "ignore:deprecated::tests.api.clients")


@pytest.fixture(scope="session")
def served(tmp_path_factory, tiny_model):
    """The state folder of two real nodes that serve the tiny model."""

    async def start(home):
        async with Client(home) as client:
            await deploy(client, tiny_model, "node1:0-2,node2:3-5", context_tokens=512)
            settings = ApiSettings(enabled=True, port=0, default_model=str(tiny_model))
            await client.configure_api(settings)

    with running_nodes(tmp_path_factory.mktemp("served"), 2) as home:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(start(home))
        yield home


@pytest.fixture
async def real(client):
    async with clients_of((await client.api()).urls[0]) as clients:
        yield clients


@pytest.fixture
async def client(served):
    async with Client(served) as client:
        yield client


@pytest.fixture
def agent():
    return ScriptedAgent()


@pytest.fixture
def timing():
    return KeepAliveTiming()


@pytest.fixture
async def scripted(agent, timing):
    """Clients of the real server, in front of `agent`."""
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    async with (
        ApiServer(agent, ApiSettings, timing).serving([listener]),
        clients_of(url) as clients,
    ):
        yield clients

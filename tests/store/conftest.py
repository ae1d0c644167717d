"""Three Macs with separate disks, and a fake Hub."""

import pytest

from tests.support.checkpoints import TINY_LLAMA
from tests.support.cluster import stop_all
from tests.support.fake_hub import serving_hub
from tests.support.separate_disks import three_macs
from tests.support.split_checkpoints import write_in_parts
from thunderloom.protocol.client import Client


@pytest.fixture(scope="package")
def hub():
    with serving_hub() as hub:
        yield hub


@pytest.fixture(scope="package")
def macs(tmp_path_factory, hub):
    with three_macs(tmp_path_factory.mktemp("macs"), hub.url) as macs:
        yield macs


@pytest.fixture(scope="package")
def tied(tmp_path_factory, smollm_folder):
    config = TINY_LLAMA | {"tie_word_embeddings": True}
    return write_in_parts(tmp_path_factory.mktemp("parts") / "tied", config, smollm_folder)


@pytest.fixture
async def client(macs, hub):
    await macs.revive()
    async with Client(macs.home("node1")) as client:
        yield client
        hub.is_down = False
        await stop_all(client)


@pytest.fixture
def model(hub, tied):
    """The `tied` checkpoint on the Hub, under an id that no Mac has seen."""
    return hub.add(f"example/model-{len(hub.models)}", tied)

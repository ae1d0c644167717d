"""Calls to the Hub's client in this process."""

from tests.support.fake_hub import REVISION
from thunderloom.domain.model import ModelSource
from thunderloom.models.hub.client import HubClient

REF = "example/tiny"


def weights_with(header):
    return len(header).to_bytes(8, "little") + header.encode()


WEIGHTS = weights_with("{}")


def hub_client(token=None):
    return HubClient(lambda _: token)


async def manifest(ref=REF, revision=None, token=None):
    return await hub_client(token).manifest(ModelSource(ref=ref, revision=revision))


async def read(name="model.safetensors", offset=0, size_bytes=0, token=None):
    source = ModelSource(ref=REF, revision=REVISION)
    return b"".join([c async for c in hub_client(token).read(source, name, offset, size_bytes)])

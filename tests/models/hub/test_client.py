"""Listing a model's files, against the fake Hub."""

import hashlib
import socket
import time
from unittest.mock import Mock

import pytest
from huggingface_hub import constants

from tests.support.fake_hub import REVISION, TOKEN, serving_hub
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub import client as hub_client
from thunderloom.models.hub.bounded_api import MAX_PAGES
from thunderloom.models.hub.client import HubClient

REF = "example/tiny"
WEIGHTS = (2).to_bytes(8, "little") + b"{}"


class FixedToken:
    def __init__(self, token):
        self.for_requests = lambda: token


@pytest.fixture
def hub(monkeypatch):
    with serving_hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        hub.models[REF] = {
            "config.json": b"{}",
            "README.md": b"",
            "onnx/config.json": b"{}",
            "model.safetensors": WEIGHTS,
        }
        yield hub


@pytest.fixture
def other():
    with serving_hub() as hub:
        yield hub


async def manifest(ref=REF, revision=None, token=None):
    return await HubClient(FixedToken(token)).manifest(ModelSource(ref=ref, revision=revision))


async def test_every_page_is_listed_and_the_token_goes_to_no_other_host(hub, other):
    hub.page_size, hub.next_page_origin = 1, other.url
    found = await manifest(token=TOKEN)
    assert (found.source.revision, found.names) == (REVISION, {"config.json", "model.safetensors"})
    weights = found.file("model.safetensors")
    assert (weights.header, weights.size_bytes) == ("{}", len(WEIGHTS))
    assert weights.checksum == f"sha256:{hashlib.sha256(WEIGHTS).hexdigest()}"
    assert found.file("config.json").checksum.startswith("git:")
    assert (set(hub.authorizations), other.requests) == ({f"Bearer {TOKEN}"}, 0)


async def test_hf_api_adds_no_token_of_its_own(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    await manifest()
    assert set(hub.authorizations) == {None}


async def test_hf_api_makes_no_telemetry_request(hub, monkeypatch):
    monkeypatch.setattr("huggingface_hub.utils._headers.detect_agent", detect := Mock())
    await manifest()
    detect.assert_not_called()


async def test_the_number_of_pages_is_bounded(hub):
    hub.page_size = 1
    hub.models[REF] |= {f"{number}.txt": b"" for number in range(MAX_PAGES)}
    with pytest.raises(ThunderloomError, match="What Hugging Face sent"):
        await manifest(revision=REVISION)
    assert hub.requests == MAX_PAGES


async def test_a_server_error_is_reported_without_retries(hub):
    hub.is_down = True
    with pytest.raises(ThunderloomError, match="error 503") as failure:
        await manifest(revision=REVISION)
    assert (failure.value.code, hub.requests) == ("unreachable", 1)


async def test_a_stalled_listing_times_out(hub, monkeypatch):
    monkeypatch.setattr(hub_client, "_READ_S", 0.1)
    hub.stalls = True
    with pytest.raises(ThunderloomError, match=r"could not be fetched.*ReadTimeout"):
        await manifest(revision=REVISION)


async def test_a_refused_connection_is_reported_without_retries(hub, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        started_s = time.monotonic()
        with pytest.raises(ThunderloomError, match="could not be fetched"):
            await manifest(revision=REVISION)
    assert time.monotonic() - started_s < 20  # HfApi's own retries take 23 s


async def test_each_refusal_names_its_cause(hub, monkeypatch):
    hub.gated.add(REF)
    for arguments, message in (
        ({}, "is gated"),
        ({"ref": "example/other"}, "no model called example/other"),
        ({"ref": "example/a--b"}, "no model called example/a--b"),
        ({"revision": "6" * 40}, "no longer has this revision"),
    ):
        with pytest.raises(ThunderloomError, match=message):
            await manifest(**arguments)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ThunderloomError, match="HF_HUB_OFFLINE is set"):
        await manifest()

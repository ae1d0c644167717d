"""Listing and reading a model's files, against the fake Hub."""

import hashlib
import socket
import time
from unittest.mock import Mock

import pytest
from huggingface_hub import constants

from tests.support.fake_hub import REVISION, TOKEN, serving_hub
from tests.support.hub_client import REF, WEIGHTS, manifest, read
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub import files, listing
from thunderloom.models.hub.bounded_api import MAX_PAGES
from thunderloom.models.spec.model_files import INDEX


@pytest.fixture
def other():
    with serving_hub() as hub:
        yield hub


async def test_every_page_is_listed_and_the_token_goes_to_no_other_host(hub, other):
    hub.page_size, hub.next_page_origin = 1, other.url
    found = await manifest(token=TOKEN)
    assert (found.source.revision, found.names) == (REVISION, {"config.json", "model.safetensors"})
    weights = found.file("model.safetensors")
    assert (weights.header, weights.size_bytes) == ("{}", len(WEIGHTS))
    assert weights.checksum == f"sha256:{hashlib.sha256(WEIGHTS).hexdigest()}"
    assert found.file("config.json").checksum.startswith("git:")
    assert (set(hub.authorizations), other.requests) == ({f"Bearer {TOKEN}"}, 0)
    assert set(hub.cdn_authorizations) == {None}


async def test_the_index_decides_which_weights_are_listed_and_an_adapter_needs_no_config(hub):
    index = b'{"weight_map": {"a": "model.safetensors"}}'
    hub.models[REF] |= {INDEX: index, "model-old.safetensors": b"stray"}
    assert (await manifest()).names == {"config.json", "model.safetensors", INDEX}
    hub.models[REF] = {"adapter_config.json": b'{"r": 8}', "adapter_model.safetensors": WEIGHTS}
    adapter = await manifest()
    assert (adapter.adapter_config, adapter.files[1].header) == ('{"r": 8}', "{}")


async def test_main_is_the_commit_that_serves_the_files_even_without_a_config(hub):
    hub.revisions[REF] = "7" * 40
    assert (await manifest()).source.revision == "7" * 40
    hub.models[REF] = {"tiny.gguf": b""}
    with pytest.raises(ThunderloomError, match="holds GGUF weights"):
        await manifest()
    hub.troubles = [(200, {})]  # a network's sign-in page
    with pytest.raises(ThunderloomError, match="Sign in to the network"):
        await manifest()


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


async def test_a_file_too_large_for_one_response_is_read_in_ranges(hub, monkeypatch):
    hub.models[REF]["model.safetensors"] = data = bytes(range(250))
    hub.max_response_bytes = 100
    monkeypatch.setattr(constants, "MAX_HTTP_DOWNLOAD_SIZE", 100)
    monkeypatch.setattr(files, "_RANGE_BYTES", 60)
    for offset in (0, 10, 249):
        assert await read(offset=offset, size_bytes=len(data)) == data[offset:]


async def test_a_stalled_listing_times_out(hub, monkeypatch):
    monkeypatch.setattr(listing, "READ_S", 0.1)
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
        ({"revision": REVISION}, "is gated"),
        ({"ref": "example/other"}, "no model called example/other"),
        ({"ref": "example/a--b"}, "no model called example/a--b"),
        ({"revision": "6" * 40}, "no longer has this revision"),
    ):
        with pytest.raises(ThunderloomError, match=message):
            await manifest(**arguments)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ThunderloomError, match="HF_HUB_OFFLINE is set"):
        await manifest()

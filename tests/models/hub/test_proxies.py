"""Listing, search and downloads all follow the system's proxy settings."""

import asyncio
import socket
import urllib.request
from urllib.parse import urlsplit

import pytest
from huggingface_hub import constants

from tests.support.fake_hub import TOKEN
from tests.support.hub_client import REF, WEIGHTS, manifest, read
from tests.support.proxy import serving_proxy
from thunderloom.domain.problem import ThunderloomError
from thunderloom.models.hub.search import search_hub


@pytest.fixture
async def proxy(hub):
    async with serving_proxy(hub.url, hub.cdn_url) as proxy:
        yield proxy


@pytest.fixture
def settings(monkeypatch):
    """What urllib reads from macOS's System Settings, where no variable is set."""
    settings = {"exceptions": ()}
    monkeypatch.setattr(urllib.request, "getproxies", lambda: settings)
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: host in settings["exceptions"])
    return settings


async def search():
    return await asyncio.to_thread(search_hub, "tiny")


async def test_a_proxy_that_is_set_while_the_agent_runs_carries_every_request(hub, proxy, settings):
    await manifest()
    proxy.login = "name:pass@word"
    settings["http"], direct = f"http://name:pass%40word@{proxy.address}", hub.requests
    assert (await search())[0].variants[0].ref == REF
    await manifest(token=TOKEN)
    assert await read(token=TOKEN) == WEIGHTS
    origin, cdn = (urlsplit(url).netloc for url in (hub.url, hub.cdn_url))
    assert (proxy.targets.count(origin), set(proxy.targets)) == (
        hub.requests - direct,
        {origin, cdn},
    )

    settings["exceptions"], proxy.targets = (origin,), []
    await manifest()
    assert set(proxy.targets) == {cdn}


async def test_the_proxy_variables_apply_and_netrc_does_not(hub, proxy, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login name password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", proxy.address)
    monkeypatch.setenv("no_proxy", "")
    await manifest()
    await manifest(token=TOKEN)
    assert set(hub.authorizations) == {None, f"Bearer {TOKEN}"}
    assert set(hub.cdn_authorizations) == {None}
    assert len(proxy.targets) == hub.requests + len(hub.cdn_authorizations)


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_a_proxy_at_fault_is_named(hub, proxy, settings, monkeypatch, scheme):
    monkeypatch.setenv("HF_ENDPOINT", url := hub.url.replace("http", scheme))
    monkeypatch.setattr(constants, "ENDPOINT", url)
    proxy.login = "name:password"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for settings[scheme], words in (
            (f"http://name:secret@{proxy.address}", "proxy asks for a name and a password"),
            (f"http://127.0.0.1:{closed.getsockname()[1]}", "proxy cannot be reached"),
            (f"socks5://{proxy.address}", "of the type socks5"),
            ("http://name:secret@127.0.0.1:port", "not a host and a port"),
        ):
            for request in (manifest, read, search):
                with pytest.raises(ThunderloomError, match=words) as failure:
                    await request()
                assert "secret" not in str(failure.value)
    assert hub.requests == 0

"""Pairing real agents, and what an unpaired caller is allowed."""

import asyncio
from contextlib import AsyncExitStack

import aiohttp
import pytest

from tests.support.cluster import start_agent, until
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.hardware import versions
from thunderloom.node.identity import Identity, pairing_tls
from thunderloom.protocol import control, peer
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home
from thunderloom.protocol.route import Route
from thunderloom.protocol.version_check import VersionCheck

SAME_VERSION = VersionCheck(versions(), "", "").headers
ROUTES = [r for module in (control, peer) for r in vars(module).values() if isinstance(r, Route)]


@pytest.fixture
async def start(tmp_path):
    async with AsyncExitStack() as stack:

        async def start_one(name, *arguments):
            agent = await start_agent(tmp_path, name, *arguments)
            stack.push_async_callback(agent.stop)
            return await stack.enter_async_context(Client(agent.home))

        yield lambda *names: asyncio.gather(*(start_one(*name.split()) for name in names))


def online(*names):
    return lambda status: tuple(node.name for node in status.nodes if node.online) == names


async def pair(inviter, joiner):
    status = await joiner.status()
    return await inviter.pair(status.this_mac.address, status.pairing_code)


async def post(url, body=b"{}", headers=SAME_VERSION, **options):
    async with aiohttp.request("POST", url, data=body, headers=headers, **options) as response:
        return response.status, await response.text()


async def test_macs_are_found_paired_once_and_remembered(start):
    a, b, c = await start("a", "b", "c")
    b_status = await b.status()
    found = await until(a, lambda s: b_status.this_mac.id in {n.id for n in s.nearby})
    (nearby,) = (n for n in found.nearby if n.id == b_status.this_mac.id)
    code = b_status.pairing_code
    assert (await a.pair(nearby.addresses, f" {code[:3]} {code[3:]} ")).name == "b"
    await pair(a, c)
    for client in (a, b, c):
        status = await until(client, online("a", "b", "c"))
        assert status.pairing_code is None
    measured = await until(a, lambda status: len(status.links) == 6)
    assert all(link.capacity_bytes_per_s > 1e6 and link.rtt_ms > 0 for link in measured.links)

    await b.shut_down()
    await until(a, online("a", "c"))
    await a.unpair("c")
    assert (await until(c, online("c"))).pairing_code

    # b returns at another port, is the same node, and learns what it missed.
    (b,) = await start("b")
    status = await until(b, lambda s: online("a", "b")(s) and len(s.nodes) == 2)
    assert status.this_mac.id == b_status.this_mac.id
    await pair(b, c)
    await until(a, online("a", "b", "c"))


async def test_wrong_codes_fail_and_retire_the_code(start):
    a, b = await start("a", "b --name a")
    status = await b.status()
    address, code = status.this_mac.address, status.pairing_code
    for shift in (1, 2, 3):
        with pytest.raises(ThunderloomError, match="not the code"):
            await a.pair(address, f"{(int(code) + shift) % 10**6:06}")
    with pytest.raises(ThunderloomError, match="3 wrong tries retire it"):
        await a.pair(address, code)
    assert len((await b.status()).nodes) == 1

    fresh = await b.new_code()
    assert (await a.pair(address, fresh)).name == "a 2"
    with pytest.raises(ThunderloomError, match="a code works once"):
        await a.pair(address, fresh)


async def test_an_unpaired_caller_gets_nothing_but_the_pairing_route(start, tmp_path):
    a, b = await start("a", "b")
    await pair(a, b)
    base = f"https://{(await a.status()).this_mac.address}"
    paths = {route.path for route in ROUTES} - {peer.HANDSHAKE.path} | {"/", "/v1/models"}
    assert len(paths) > 20
    for path in paths:
        assert (await post(base + path, ssl=pairing_tls()))[0] == 403
        assert (await post(base + path, headers={}, ssl=pairing_tls()))[0] == 409
    handshake = base + peer.HANDSHAKE.path
    assert (await post(handshake, ssl=pairing_tls()))[0] == 400
    assert (await post(handshake, b" " * 20_000, ssl=pairing_tls()))[0] == 413

    certificate = Identity.load(Home(tmp_path / "a")).certificate
    with pytest.raises(aiohttp.ClientError):
        await post(base + peer.PING.path, ssl=Identity.load(Home(tmp_path)).client_tls(certificate))
    as_b = Identity.load(Home(tmp_path / "b")).client_tls(certificate)
    assert await post(base + peer.PING.path, ssl=as_b) == (200, "null\n")
    assert (await post(base + peer.PING.path, headers={}, ssl=as_b))[0] == 409
    await a.unpair("b")
    assert (await post(base + peer.PING.path, ssl=as_b))[0] == 403

    home = Home(tmp_path / "a")
    local = f"http://127.0.0.1:{home.contact().port}{control.STATUS.path}"
    assert (await post(local))[0] == 403
    assert (await post(local, headers={"Authorization": "Bearer guess"}))[0] == 403
    for secret in (home.contact_file, home.path / "identity.json"):
        assert secret.stat().st_mode & 0o077 == 0

"""A relay on loopback, between a caller and an echo server of the test's own."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from types import SimpleNamespace

import pytest

from thunderloom.cluster.links import relays
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.peer import Leg, OpenRelay, RosterEntry

HOST = "127.0.0.1"
ELSEWHERE = "127.0.0.2"


def relay_between(a=HOST, c=HOST):
    def entry(name, host):
        return RosterEntry(certificate="", name=name, addresses=(f"{host}:52730",))

    peers = {"a": entry("a", a), "c": entry("c", c)}
    return relays.RelayServer(SimpleNamespace(own=entry("b", HOST), peers=peers))


def request(port, source="a", target="c", listen=HOST):
    inward = Leg(source=source, target="b", address=listen)
    onward = Leg(source="b", target=target, address=HOST)
    return OpenRelay(inward=inward, onward=onward, port=port, single=True)


@asynccontextmanager
async def calling(port):
    reader, writer = await asyncio.open_connection(HOST, port)
    try:
        yield reader, writer
    finally:
        writer.close()


async def is_closed(reader):
    try:
        return await reader.read() == b""
    except ConnectionResetError:
        return True


@pytest.fixture
async def echo():
    async def repeat(reader, writer):
        seen.connections += 1
        while block := await reader.read(1 << 16):
            writer.write(block)
        writer.close()

    server = await asyncio.start_server(repeat, HOST, 0)
    seen = SimpleNamespace(port=server.sockets[0].getsockname()[1], connections=0)
    yield seen
    server.close()


async def test_one_connection_is_forwarded_until_the_lease_ends(echo):
    message = bytes(range(256)) * 10_000
    async with aclosing(relay_between().serve(request(echo.port))) as lease:
        port = await anext(lease)
        async with calling(port) as (reader, writer):
            writer.write(message)
            assert await reader.readexactly(len(message)) == message
            with pytest.raises(ConnectionRefusedError):
                await asyncio.open_connection(HOST, port)
            await lease.aclose()
            assert await is_closed(reader)
    assert echo.connections == 1


async def test_a_caller_from_another_address_is_refused(echo):
    async with (
        aclosing(relay_between(a=ELSEWHERE).serve(request(echo.port))) as lease,
        calling(await anext(lease)) as (reader, _),
    ):
        assert await is_closed(reader)
    assert echo.connections == 0


@pytest.mark.parametrize(
    ("known", "asked", "words"),
    [
        ({}, {"source": "stranger"}, "not paired with both ends"),
        ({}, {"target": "stranger"}, "not paired with both ends"),
        ({}, {"listen": ELSEWHERE}, "not one of its addresses"),
        ({"c": ELSEWHERE}, {}, "not an address of the Mac to be reached"),
    ],
)
async def test_only_paired_macs_and_their_known_addresses_are_joined(echo, known, asked, words):
    with pytest.raises(ThunderloomError, match=words):
        await anext(relay_between(**known).serve(request(echo.port, **asked)))


async def test_the_number_of_relays_is_bounded(echo, monkeypatch):
    monkeypatch.setattr(relays, "MAX_RELAYS", 1)
    relay = relay_between()
    async with aclosing(relay.serve(request(echo.port))) as lease:
        await anext(lease)
        with pytest.raises(ThunderloomError, match="already"):
            await anext(relay.serve(request(echo.port)))
    async with aclosing(relay.serve(request(echo.port))) as lease:
        assert await anext(lease)

"""A tunnel on loopback, between a caller and a listener that stand in for two workers."""

import asyncio
import random
from contextlib import AsyncExitStack, aclosing, suppress
from types import SimpleNamespace

import pytest

from thunderloom.cluster.links.tunnels import TunnelServer
from thunderloom.domain.privacy import LOOPBACK
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.identity import Identity, pairing_tls
from thunderloom.node.pairing.roster import Roster
from thunderloom.protocol.home import Home
from thunderloom.protocol.peer import OpenTunnel, RosterEntry

MESSAGE = b"hidden states"


@pytest.fixture
async def macs(tmp_path):
    """a and b are the tunnel's ends, and c is paired with them too."""

    async def listen(reader, writer):
        with suppress(ConnectionError):
            while block := await reader.read(1 << 16):
                macs.received += block
                writer.write(b".")
        writer.close()

    homes = {name: Home(tmp_path / name) for name in "abc"}
    for home in homes.values():
        home.create()
    keys = {name: Identity.load(home) for name, home in homes.items()}
    entries = {
        name: RosterEntry(certificate=key.certificate, name=name, addresses=(f"{LOOPBACK}:1",))
        for name, key in keys.items()
    }
    async with AsyncExitStack() as stack:
        worker = await stack.enter_async_context(await asyncio.start_server(listen, LOOPBACK, 0))
        macs = SimpleNamespace(keys=keys, port=port_of(worker), received=b"", stack=stack, ends={})
        for name in "ab":
            roster = Roster(homes[name], entries[name], lambda: None)
            roster.merge(entry for other, entry in entries.items() if other != name)
            macs.ends[name] = TunnelServer(keys[name], roster, macs.port.__eq__)
        yield macs


def port_of(server):
    return server.sockets[0].getsockname()[1]


async def open_exit(macs, port):
    wanted = OpenTunnel(peer=macs.keys["a"].id, address=LOOPBACK, port=port)
    lease = await macs.stack.enter_async_context(aclosing(macs.ends["b"].serve_exit(wanted)))
    return lease, await anext(lease)


async def enter(macs, port):
    wanted = OpenTunnel(peer=macs.keys["b"].id, address=LOOPBACK, port=port)
    lease = await macs.stack.enter_async_context(aclosing(macs.ends["a"].serve_entrance(wanted)))
    return await connect(macs, await anext(lease))


async def connect(macs, port, tls=None):
    reader, writer = await asyncio.open_connection(LOOPBACK, port, ssl=tls)
    macs.stack.callback(writer.transport.abort)
    return reader, writer


async def test_strangers_who_connect_first_get_nothing_and_block_nothing(macs):
    _, port = await open_exit(macs, macs.port)
    await connect(macs, port)  # and stays silent
    for tls in None, pairing_tls(), macs.keys["c"].client_tls(macs.keys["b"].certificate):
        with suppress(OSError):
            reader, writer = await connect(macs, port, tls)
            writer.write(b"a stranger's greeting")
            assert b"." not in await reader.read()
    reader, writer = await enter(macs, port)
    writer.write(MESSAGE)
    assert (await reader.read(1), macs.received) == (b".", MESSAGE)


@pytest.mark.parametrize(
    "tamper",
    [
        lambda record: record[:-1] + bytes([record[-1] ^ 1]),
        lambda record: record * 2,
        lambda _: b"",
    ],
    ids=["changed", "repeated", "dropped"],
)
async def test_no_tampered_record_arrives_and_the_error_names_the_link(macs, tamper):
    async def relay(reader, writer):
        async def pass_back():
            while block := await far_reader.read(1 << 16):
                writer.write(block)

        far_reader, far_writer = await connect(macs, port)
        macs.stack.callback(asyncio.create_task(pass_back()).cancel)
        macs.stack.callback(writer.close)
        with suppress(OSError, EOFError):
            while True:
                head = await reader.readexactly(5)
                record = head + await reader.readexactly(int.from_bytes(head[3:]))
                far_writer.write(pending.pop()(record) if pending else record)

    lease, port = await open_exit(macs, macs.port)
    pending = []
    on_path = await macs.stack.enter_async_context(await asyncio.start_server(relay, LOOPBACK, 0))
    reader, writer = await enter(macs, port_of(on_path))
    writer.write(MESSAGE)
    await reader.read(1)
    pending.append(tamper)
    writer.write(rest := random.Random(0).randbytes(20_000))  # more than one record
    with pytest.raises(ThunderloomError, match="link between a and b was changed"):
        await anext(lease)
    assert (MESSAGE + rest).startswith(macs.received)


async def test_an_exit_leads_only_to_a_worker(macs):
    with pytest.raises(ThunderloomError, match="no worker has port"):
        await open_exit(macs, macs.port ^ 1)

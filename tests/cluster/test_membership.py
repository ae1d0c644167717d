"""Macs that move, sleep, or are copied, and what the activity says of it."""

import asyncio
import shutil
import time
from contextlib import aclosing, closing, suppress
from unittest.mock import patch

from tests.support.cluster import eventually, until
from thunderloom.domain.node import NodeSettings
from thunderloom.node.network.discovery import Discovery
from thunderloom.node.system import this_system
from thunderloom.protocol import peer


def on_computer(hardware_id, name="Studio"):
    answers = {"hardware_id": lambda _: hardware_id, "computer_name": lambda _: name}
    return patch.multiple(type(this_system()), **answers)


def titles(events):
    """Leaves out warnings about the test machine's own memory."""
    return [event.title for event in events if "short of memory" not in event.title]


async def test_a_mac_returns_at_another_port_and_each_event_appears_once(start):
    a, b, c = [await start(name) for name in "abc"]
    await a.invite(b)
    await a.invite(c)
    await c.sees(b)
    await b.stop()
    for other in a, c:
        await eventually(lambda mac=other: "b went offline" in titles(mac.agent.journal.events))
    b = await start("b")
    address = (await b.client.status()).this_mac.address
    for other in a, c:
        assert (await other.sees(b)).node("b").address == address
    await b.sees(a)
    await b.sees(c)
    await a.client.unpair("c")

    events = await b.events_until("c was unpaired")
    assert titles(events) == [
        *("b was paired", "c was paired", "b went offline"),
        *("b changed address", "b came back", "c was unpaired"),
    ]
    offline = next(event for event in events if event.title == "b went offline")
    assert "was closed" in offline.cause
    assert "open it again" in offline.fix
    assert titles(await c.events_until("c was unpaired")).count("c was unpaired") == 1


async def test_a_silent_path_fails_over_and_nobody_goes_offline(start):
    async def carry(source, sink):
        with closing(sink), suppress(ConnectionError):
            while data := await source.read(1 << 16):
                if not is_cut:
                    sink.write(data)

    async def cable(near_reader, near_writer):
        far_reader, far_writer = await asyncio.open_connection(*direct.split(":"))
        await asyncio.gather(carry(near_reader, far_writer), carry(far_reader, near_writer))

    a, b, is_cut = await start("a"), await start("b"), False
    await a.invite(b)
    (connection,), (direct,) = a.agent._peers.by_id.values(), b.agent.advertiser.addresses
    with closing(await asyncio.start_server(cable, "127.0.0.1")) as server:
        by_cable = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        with patch.object(connection, "_addresses", lambda: [by_cable]):
            connection.reconnect()
            await until(a.client, lambda status: status.node("b").address == by_cable)
        is_cut = True
        await until(a.client, lambda status: status.node("b").address == direct)
    assert titles(a.agent.journal.events) == ["b was paired", "A path to b stopped responding"]


async def test_a_waking_mac_connects_and_advertises_again_without_blaming_the_others(start):
    a, jump_s, streams = await start("a"), [0], []
    with patch(
        "thunderloom.node.sleep.read_clocks", lambda: (time.time() + jump_s[0], time.monotonic())
    ):
        b = await start("b")
    reports = a.agent.peer_routes.by_path[peer.REPORTS.path].handler
    a.agent.peer_routes.on_stream(peer.REPORTS, lambda m: streams.append(m) or reports(m))
    await a.invite(b)
    advertised = Discovery.advertise.await_count
    async with aclosing(a.client.activity()) as batches:
        await anext(batches)
        jump_s[0] = 3600
        while "b woke from sleep" not in titles(events := await anext(batches)):
            pass
    assert "for 1:00:0" in events[-1].cause
    await eventually(lambda: len(streams) == 2 and Discovery.advertise.await_count > advertised)
    assert (await b.client.status()).node("a").online

    await a.stop()
    await until(b.client, lambda status: not status.node("a").online)
    assert "a went offline" not in titles(b.agent.journal.events)


async def test_a_copied_state_folder_becomes_another_mac(start, tmp_path):
    with on_computer("first"):
        original, mini = await start("original", named=False), await start("mini")
    await original.invite(mini)
    await original.client.configure("Studio", NodeSettings(role="if-needed"))
    folder = shutil.copytree(original.home.path, tmp_path / "copy")
    (folder / "chats.sqlite").write_text("chats")
    (folder / "deployments.json").write_text("deployments")
    key = (folder / "identity.json").read_text()

    with on_computer("second"):
        copy = await start("copy", named=False)
        first_id = copy.agent.identity.id
        await copy.stop()
        copy = await start("copy", named=False)
    status = await copy.client.status()
    (node,) = status.nodes
    assert node.id == first_id != original.agent.identity.id
    assert (node.name, node.settings.role) == ("Studio 2", "if-needed")
    assert (folder / "chats.sqlite").read_text() == "chats"
    assert (folder / "from-original" / "deployments.json").read_text() == "deployments"
    assert all(path.read_text() != key for path in folder.rglob("*.json"))
    (reminder,) = (item for item in status.warnings if item.code == "pairing")
    assert "copied here from Studio," in reminder.cause
    assert set(titles(await copy.events_until("Studio 2 needs pairing"))) == {
        "Studio 2 needs pairing"
    }

    await mini.invite(copy)
    status = await copy.sees(original)
    assert [node.name for node in status.nodes] == ["Studio", "mini", "Studio 2"]
    assert all(item.code != "pairing" for item in status.warnings)

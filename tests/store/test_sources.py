"""Where models come from and where they are kept."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cluster import eventually, until
from tests.support.fake_hub import TOKEN
from tests.support.separate_disks import inventory_when, same_files, settled, stored
from tests.support.split_checkpoints import parts_in
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.client import Client
from thunderloom.protocol.model_files import (
    LIST_FILES,
    MANIFEST,
    READ_FILE,
    START_TRANSFER,
    ReadFile,
    TransferRequest,
)


async def test_a_mac_without_internet_or_token_goes_through_a_peer(macs, client, hub, tied, model):
    hub.gated.add(model)
    async with Client(macs.home("node3")) as offline:
        with pytest.raises(ThunderloomError, match="is gated") as refusal:
            await offline.download(model, ["node3"])
        assert refusal.value.code == "token"
        with pytest.raises(ThunderloomError, match="no model called example/other"):
            await offline.describe("example/other")

        await client.set_hub_token(f" {TOKEN}\n")
        await offline.download(model, ["node3"])
        inventory = await settled(offline)
    assert same_files(stored(inventory, "node3", model), tied)
    assert stored(inventory, "node1", model) is None
    assert [shelf.has_token for shelf in inventory.shelves] == [True, False, False]
    texts = (path for path in macs.folder.rglob("*") if path.suffix in (".log", ".json"))
    kept = [path for path in texts if TOKEN in path.read_text()]
    expected = [] if sys.platform == "darwin" else [(macs.home("node1").path, 0o600)]  # keychain
    assert [(path.parent, path.stat().st_mode & 0o777) for path in kept] == expected
    await client.set_hub_token(None)
    assert not any(path.exists() for path in kept)


async def test_a_token_from_another_program_serves_only_its_own_mac(macs, client, hub, tied, model):
    hub.gated.add(model)
    (token := macs.folder / "node2" / "hf" / "token").parent.mkdir(exist_ok=True)
    token.write_text(TOKEN)
    try:
        with pytest.raises(ThunderloomError, match="no token has been given"):
            await client.download(model, ["node2"])
        async with macs.as_peer("node1", "node2") as node2, Client(macs.home("node2")) as owner:
            source = (await owner.describe(model)).source
            await node2.call(START_TRANSFER, TransferRequest(source=source, purpose="download"))
            failed = await inventory_when(owner, lambda i: any(t.problem for t in i.transfers))
            assert failed.transfers[0].problem.code == "token"
            await owner.delete_model(model)
            await owner.download(model, ["node2"])
            assert same_files(stored(await settled(owner), "node2", model), tied)
    finally:
        token.unlink()


async def test_a_mac_that_was_offline_deletes_the_model_when_it_returns(macs, client, model):
    await client.download(model, ["node1", "node3"])
    folder = Path(stored(await settled(client), "node3", model).folder)
    await macs.kill("node3")
    await until(client, lambda status: not status.node("node3").online)
    await client.delete_model(model)
    await macs.kill("node1")  # so that node2 has to pass it on
    assert await asyncio.to_thread(folder.exists)
    await macs.start("node3")
    await eventually(lambda: not folder.exists())
    await macs.revive()


async def test_lm_studios_folder_on_one_mac_serves_all_and_is_never_changed(
    macs, client, hub, tied
):
    ref, requests = "someone/own", hub.requests
    own = shutil.copytree(tied, macs.folder / "node3" / ".lmstudio" / "models" / ref)
    assert stored(await client.library(), "node3", ref).place == "lm-studio"
    assert await client.download(ref) == ()
    await client.download(ref, ["node1", "node3"])
    copy = stored(await settled(client), "node1", ref)
    assert same_files(copy, tied)
    assert hub.requests == requests
    assert await client.delete_model(ref) == copy.total_bytes
    assert parts_in(own) == parts_in(tied)


async def test_a_folder_that_has_changed_is_another_revision(client, tied, tmp_path):
    folder = shutil.copytree(tied, tmp_path / "own")
    before = await client.describe(str(folder))
    os.utime(folder / "model-2.safetensors", (0, 0))
    after = await client.describe(str(folder))
    assert (after.fingerprint, after.source.ref) == (before.fingerprint, before.source.ref)
    assert after.source.revision != before.source.revision


async def test_a_peer_is_given_only_the_files_of_a_model_that_was_shared(macs, tied, tmp_path):
    folder = shutil.copytree(tied, tmp_path / "own")
    for path in (tmp_path / "notes.txt", folder / "notes.md"):
        path.write_text("private")

    async def read(ref, name):
        listings = await node2.call(LIST_FILES, ModelSource(ref=str(ref)))
        source = listings[0].source if listings else ModelSource(ref=str(ref))
        unchecked = ReadFile.model_construct(source=source, name=name)
        return b"".join([chunk async for chunk in node2.stream(READ_FILE, unchecked)])

    async with macs.as_peer("node1", "node2") as node2, Client(macs.home("node2")) as owner:
        source = (await owner.describe(str(folder))).source
        assert await node2.call(LIST_FILES, source) == ()
        assert await node2.call(MANIFEST, source) is None
        with pytest.raises(ThunderloomError, match="is no longer on the Mac"):
            await anext(node2.stream(READ_FILE, ReadFile(source=source, name="config.json")))
        await owner.download(str(folder))
        assert await read(folder, "config.json") == (folder / "config.json").read_bytes()
        for name in ("../notes.txt", str(tmp_path / "notes.txt"), "notes.md"):
            with pytest.raises(ThunderloomError, match="not the name of a file"):
                await read(folder, name)
        with pytest.raises(ThunderloomError, match="is no longer on the Mac"):
            await read(tmp_path, "notes.txt")


async def test_the_store_moves_to_another_disk_and_reports_when_it_is_unplugged(
    client, tied, model, tmp_path
):
    await client.download(model, ["node1"])
    before = (await settled(client)).of_node("node1")
    with pytest.raises(ThunderloomError, match="no folder"):
        await client.move_store("node1", str(tmp_path / "disk"))
    (disk := tmp_path / "disk").mkdir()
    await client.move_store("node1", str(disk))
    moved = stored(await client.library(), "node1", model)
    assert Path(moved.folder).is_relative_to(disk)
    assert not await asyncio.to_thread(os.listdir, before.folder)

    away = disk.rename(tmp_path / "away")
    assert "not connected" in (await client.library()).of_node("node1").problem.cause
    with pytest.raises(ThunderloomError, match="not connected"):
        await client.download(model, ["node1"])
    assert not disk.exists()

    away.rename(disk)
    await client.move_store("node1", None)
    after = await client.library()
    assert after.of_node("node1").used_bytes == before.used_bytes
    assert same_files(stored(after, "node1", model), tied)

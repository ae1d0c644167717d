"""Transfers that are disconnected, corrupted, paused or out of disk space."""

import os
from pathlib import Path

import pytest

from tests.support.separate_disks import (
    BIG,
    MB,
    held_at,
    inventory_when,
    same_files,
    settled,
    stored,
)
from tests.support.split_checkpoints import parts_in
from thunderloom.domain.problem import ThunderloomError


def corrupt(path):
    """Corrupt a file without changing its size or modification time."""
    before = path.stat()
    path.write_bytes(path.read_bytes()[:-4] + b"rust")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


async def test_a_dropped_download_resumes_and_a_corrupt_file_is_fetched_again(
    client, hub, tied, model
):
    damaged = "model-2.safetensors"
    hub.cuts[model, BIG], hub.flips[model, damaged] = 8 * MB, 1
    await client.download(model, ["node1"])
    first = stored(await settled(client), "node1", model)
    assert same_files(first, tied)
    assert hub.sent[model, BIG] < len(hub.models[model][BIG]) + 4 * MB
    assert hub.sent[model, damaged] // len(hub.models[model][damaged]) == 2

    corrupt(Path(first.folder, damaged))
    await client.download(model, ["node2"])
    assert same_files(stored(await settled(client), "node2", model), tied)
    assert not stored(await client.library(), "node1", model).whole
    await client.download(model, ["node1"])
    assert same_files(stored(await settled(client), "node1", model), tied)


async def test_a_file_that_is_always_corrupt_fails_with_its_name(client, hub, model):
    hub.flips[model, "model-2.safetensors"] = 99
    await client.download(model, ["node1"])
    inventory = await inventory_when(client, lambda found: found.transfers[0].state == "failed")
    assert "model-2.safetensors" in inventory.transfers[0].problem.cause
    assert "2" not in parts_in(Path(stored(inventory, "node1", model).folder))
    assert await client.delete_model(model) > 0
    assert stored(await settled(client), "node1", model) is None


async def test_a_pause_and_a_killed_agent_lose_nothing(macs, client, hub, tied, model):
    transfer = await held_at(client, hub, model, "node2", 4 * MB)
    assert (transfer.total_bytes, transfer.origins) == (hub.size(model), ("Hugging Face",))
    await client.control_transfer(transfer, "pause")
    assert (await client.library()).transfers[0].state == "paused"
    assert (await held_at(client, hub, model, "node2", 8 * MB)).id == transfer.id

    await macs.kill("node2")
    del hub.holds[model, BIG]
    await macs.revive()
    assert same_files(stored(await settled(client), "node2", model), tied)
    assert hub.sent_of(model) < hub.size(model) * 1.01


async def test_a_model_that_is_too_large_is_refused_before_the_download(client, hub, model):
    hub.models[model]["vocab.txt"] = b""
    hub.listed_sizes[model, "vocab.txt"] = 1 << 49
    with pytest.raises(ThunderloomError, match="where there is room for") as refusal:
        await client.download(model, ["node2"])
    assert (refusal.value.code, refusal.value.problems[0].node) == ("disk", "node2")
    assert hub.sent_of(model) < 10_000
    assert stored(await settled(client), "node2", model) is None


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
async def test_a_full_disk_leaves_nothing_that_looks_complete(client, hub, tied, model):
    transfer = await held_at(client, hub, model, "node1", MB)
    await client.control_transfer(transfer, "pause")
    folder = Path(stored(await client.library(), "node1", model).folder)
    with_no_room = folder / ".thunderloom" / "unfinished" / f"{BIG}.part"
    with_no_room.unlink()
    with_no_room.symlink_to("/dev/full")
    del hub.holds[model, BIG]
    await client.control_transfer(transfer, "resume")
    inventory = await inventory_when(client, lambda found: found.transfers[0].state == "failed")
    assert "is full" in inventory.transfers[0].problem.cause
    assert "embed_tokens" not in parts_in(folder)
    assert not stored(inventory, "node1", model).whole

    with_no_room.unlink()
    await client.control_transfer(transfer, "resume")
    assert same_files(stored(await settled(client), "node1", model), tied)

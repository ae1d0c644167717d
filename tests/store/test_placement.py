"""Each file is downloaded once, and a Mac stores what its layers need."""

from pathlib import Path

import pytest

from tests.support.answers import Answer
from tests.support.checkpoints import TINY_LLAMA
from tests.support.cluster import STORY, deploy, stop_all, until
from tests.support.separate_disks import (
    MB,
    held_at,
    inventory_when,
    parts_on,
    same_files,
    settled,
    stored,
)
from tests.support.split_checkpoints import write_in_parts
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError


async def test_each_mac_stores_its_share_and_one_stores_a_full_copy(
    client, hub, model, tmp_path, tied
):
    untied = write_in_parts(tmp_path / "untied", TINY_LLAMA, tokenizer_from=tied)
    ref = hub.add("example/untied", untied)
    hub.models[ref] |= {"model.py": b"exit()", "../model-out.safetensors": b"x"}
    spec = await client.describe(ref)
    assert (spec.layer_count, spec.on_disk) == (6, False)
    assert hub.sent_of(ref) < 10_000

    await client.keep_whole(False)
    await client.keep_whole(True, "node2")
    first = await deploy(client, ref, "node1:0-1,node2:2-3,node3:4-5")
    inventory = await inventory_when(client, lambda found: stored(found, "node2", ref).whole)
    assert await parts_on(client, "node1", ref) == {"embed_tokens", "0", "1"}
    assert await parts_on(client, "node3", ref) == {"4", "5", "norm", "lm_head"}
    full_copy = stored(inventory, "node2", ref)
    assert same_files(full_copy, untied)
    assert full_copy.total_files == len(list(untied.iterdir()))
    with pytest.raises(ThunderloomError, match="is deployed"):
        await client.delete_model(ref, "node1")

    transfer = await held_at(client, hub, model, "node1", MB)
    answer = Answer(client, first, STORY)
    await inventory_when(client, lambda found: found.transfers[0].state == "yielding")
    await client.control_transfer(transfer, "cancel")

    # Running workers read files that were not there when they started.
    moved = await deploy(client, ref, "node1:0-2,node2:3,node3:4-5")
    assert [worker.pid for worker in moved.workers] == [worker.pid for worker in first.workers]
    assert await parts_on(client, "node1", ref) == {"embed_tokens", *"012"}
    await answer.more()
    await answer.end()
    answer.check(untied)
    assert hub.size(ref) * 0.99 < hub.sent_of(ref) < hub.size(ref) * 1.01


async def test_a_download_for_a_plan_that_does_not_fit_the_model_is_refused(client, model):
    with pytest.raises(ThunderloomError, match="ayers 4"):
        await client.download(model, plan=Plan.parse("node1:0-3"))
    with pytest.raises(ThunderloomError, match="No paired node is called node9"):
        await client.download(model, ["node1", "node9"])
    assert stored(await settled(client), "node1", model) is None


async def test_a_running_models_files_get_second_copies_that_pruning_keeps(
    client, hub, model, tied
):
    async def holders():
        inventory = await settled(client)
        found = (stored(inventory, node, model) for node in ("node1", "node2", "node3"))
        folders = [Path(each.folder) for each in found if each]
        return {sum((f / name).exists() for f in folders) for name in hub.models[model]}

    async def prune():
        unused = [each for each in await client.unused_files() if each.source.ref == model]
        assert await client.prune(unused) == tuple(unused)
        return unused

    await client.keep_whole(False)
    await client.keep_whole(True, "node1")
    await client.download(model, ["node1"])
    await settled(client)
    await deploy(client, model, "node1:0-2,node2:3-5")
    (warning,) = (await until(client, lambda status: status.storage_warnings)).storage_warnings
    assert "has only one copy, on node1: no other Mac that keeps copies has room" in warning.cause

    await client.keep_whole(True, "node3")
    await deploy(client, model, "node1:0-1,node2:2-5")
    await inventory_when(client, lambda found: stored(found, "node3", model))
    await until(client, lambda status: not status.storage_warnings)
    assert await holders() == {2}
    assert await parts_on(client, "node3", model) == {"0", "1"}
    assert hub.sent_of(model) < hub.size(model) * 1.01

    await client.download(model, ["node2"])
    assert await holders() == {2, 3}
    assert [each.node for each in await prune()] == ["node3"]
    assert await holders() == {2}

    await stop_all(client)
    (spare,) = await prune()
    assert (spare.size_bytes, await holders()) == (hub.size(model), {1})
    assert same_files(stored(await client.library(), "node1", model), tied)
    await client.keep_whole(True)

"""Updates from the Hub, weights that are replaced under a deployment, and adapters' own folders."""

import shutil

import mlx.core as mx
import pytest

from tests.support.adapters import save_mlx_adapter
from tests.support.answers import Answer
from tests.support.cluster import STORY, ask, deploy, until
from tests.support.reference import greedy_tokens
from tests.support.separate_disks import inventory_when, settled
from thunderloom.cli.deployments.ensure_deployed import ensure_deployed
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.model import ModelSource
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.model_files import FileListing
from thunderloom.store.policy import choose_revision
from thunderloom.store.replaced import replacement_of
from thunderloom.workers.unchanged import require_unchanged

NEWER, PART = "6" * 40, "model-4.safetensors"


def retrained(old, new):
    """A copy in which one layer has other weights."""
    shutil.copytree(old, new)
    weights = {name: -8 * weight for name, weight in mx.load(str(old / PART)).items()}
    mx.save_safetensors(str(new / PART), weights)
    return new


async def says_as(client, deployment, folder):
    reply = await ask(client, deployment, STORY, max_tokens=6)
    return reply.token_ids == greedy_tokens(folder, STORY, 6)


async def test_an_update_fetches_what_changed_and_is_loaded_when_asked(
    client, hub, tied, model, tmp_path
):
    with pytest.raises(ThunderloomError, match="nothing to update"):
        await client.update_model(model)
    await client.download(model, ["node1"])
    await settled(client)
    running = await deploy(client, model, "node1:0-5")
    await settled(client)
    hub.add(model, tied, "4" * 40)  # as when only the model card changes
    assert str(await client.update_model(model)) == f"{model} is up to date."

    newer, before = retrained(tied, tmp_path / "newer"), hub.sent_of(model)
    hub.add(model, newer, NEWER)
    hub.holds[model, PART] = 1 << 15
    assert (await client.update_model(model)).revisions == (ModelSource(ref=model, revision=NEWER),)
    await inventory_when(client, lambda inventory: inventory.transfers)
    assert (await client.describe(model)).sources == running.sources, "until the new one is whole"
    del hub.holds[model, PART]
    held = [m for m in (await settled(client)).of_node("node1").models if m.source.ref == model]
    assert [m.whole for m in held] == [True, True]
    assert hub.sent_of(model) - before < hub.size(model) / 4

    assert await says_as(client, running, tied)
    await ensure_deployed(client, DeployRequest(model=model))
    assert await says_as(client, running, newer)
    assert not await says_as(client, running, tied)


async def test_replaced_weights_are_loaded_and_no_reply_mixes_the_two(client, tied, tmp_path):
    folder, newer = shutil.copytree(tied, tmp_path / "own"), retrained(tied, tmp_path / "newer")
    running = await deploy(client, folder, "node1:0-2,node2:3-5")
    with pytest.raises(ThunderloomError, match="used in place"):
        await client.update_model(str(folder))
    answer = Answer(client, running, STORY)
    await answer.more()
    shutil.copy(newer / PART, folder)
    with pytest.raises(ThunderloomError, match="changed while node1 was loading"):
        require_unchanged({running.sources[0]: str(folder)}, "node1")

    await until(client, lambda status: status.deployments[0].state == "changing")
    await answer.more()
    await answer.end()
    answer.check(tied)
    await client.wait_ready(running.id)
    assert await says_as(client, running, newer)


async def test_an_adapter_runs_on_the_base_that_it_names_through_a_move(
    client, tied, model, tmp_path
):
    adapter = tmp_path / "adapter"
    fused = save_mlx_adapter(tied, adapter, model=model)
    running = await deploy(client, adapter, "node1+node2:0-2,node3:3-5")
    answer = Answer(client, running, STORY)
    await answer.more()
    moved = await deploy(client, adapter, "node1+node2:0-3,node3:4-5")
    await answer.more()
    await answer.end()
    answer.check(fused)
    assert [each.pid for each in moved.workers] == [each.pid for each in running.workers]
    assert [source.ref for source in moved.sources] == [str(adapter), model]


@pytest.mark.parametrize(
    ("base", "cause"),
    [
        (None, "names no base model"),
        ("/nowhere/base", "trained on /nowhere/base, which is not a folder here"),
        ("example/absent", "runs on example/absent.*no model called"),
    ],
)
async def test_an_adapter_without_its_base_is_refused(client, tied, tmp_path, base, cause):
    save_mlx_adapter(tied, tmp_path / "adapter", model=base)
    with pytest.raises(ThunderloomError, match=cause):
        await client.describe(str(tmp_path / "adapter"))


def listing(ref, revision, place="store", stored_s=0, held="ab"):
    source = ModelSource(ref=ref, revision=revision)
    return FileListing(source=source, place=place, held=set(held), total_files=2, stored_s=stored_s)


def test_a_late_copy_of_an_old_revision_does_not_undo_an_update():
    old, new, late = (listing("a/b", name, stored_s=at) for at, name in enumerate("ono"))
    assert choose_revision([old, new, late]) == (new.source, True)
    assert replacement_of(old.source, {"a": [old, new], "b": [late]}, "a") == new.source
    unfinished = listing("a/b", "n", stored_s=1, held="a")
    assert replacement_of(old.source, {"a": [old, unfinished]}, "a") is None


def test_another_macs_folder_at_the_same_path_replaces_nothing():
    own, other = (listing("/m", f"local-{name}", "folder") for name in "ab")
    assert replacement_of(own.source, {"a": [own], "b": [other]}, "a") is None
    assert replacement_of(own.source, {"b": [other]}, "a") is None
    assert replacement_of(own.source, {"a": [other], "b": [own]}, "a") == other.source

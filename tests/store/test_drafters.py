"""A model's MTP head is found beside it, and fetched with it."""

import shutil

import pytest

from tests.support.architectures import tiny_config
from tests.support.architectures.weights import save_model
from tests.support.cluster import STORY, ask, deploy, until
from tests.support.drafters import save_library_head
from tests.support.separate_disks import inventory_when, stored
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Tuning


async def test_a_head_that_is_published_apart_goes_to_the_leader(client, hub, tied, tmp_path):
    config = tiny_config("qwen3_5", vocab_size=49152)
    folder = save_model(tmp_path / "model", config)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(tied / name, folder)
    save_library_head(tmp_path / "head", config)
    ref, bare = hub.add("example/Qwen-4bit", folder), hub.add("example/Bare-4bit", folder)
    head = hub.add("example/Qwen-MTP-bf16", tmp_path / "head")

    assert [(await client.check_model(each)).drafter for each in (ref, bare)] == [True, False]
    with pytest.raises(ThunderloomError, match="No multi-token-prediction head was found"):
        await deploy(client, bare, tuning=Tuning(speculation="mtp"))
    with pytest.raises(ThunderloomError, match="is a drafter, which cannot answer"):
        await deploy(client, head)

    deployment = await deploy(client, ref, "node1:0-2,node2:3-5")
    assert [source.ref for source in deployment.sources] == [ref, head]
    await inventory_when(client, lambda found: stored(found, "node2", head).whole)
    await ask(client, deployment, STORY, max_tokens=12, min_tokens=12)
    await until(client, lambda s: any(t.drafter_acceptance for t in s.deployments[0].tallies))
    hub.is_down = True
    assert (await client.describe(ref)).own_drafter.source.ref == head

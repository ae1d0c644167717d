"""Deploying and recovering from the files that the Macs already hold."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.answers import Answer
from tests.support.cluster import STORY, deploy
from tests.support.separate_disks import (
    BIG,
    MB,
    inventory_when,
    parts_on,
    same_files,
    settled,
    stored,
)
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.node import NodeSettings
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.tuning import Tuning
from thunderloom.protocol.model_store import PROVIDE_FILES, ProvideFiles


async def test_a_recovery_asks_before_it_uses_the_internet(macs, client, hub, model):
    plan = Plan.parse("node1:0-2,node2:3-5")
    await client.download(model, ["node1"])
    spec = await client.describe(model)
    folder = Path(stored(await settled(client), "node1", model).folder)
    (folder / "model-4.safetensors").unlink()
    requests = hub.requests
    request = ProvideFiles(spec=spec, replica=plan.replicas[0], node="node2", internet=False)
    async with macs.as_peer("node1", "node2") as node2:
        with pytest.raises(ThunderloomError, match="is on no Mac that is online") as refusal:
            await anext(node2.stream(PROVIDE_FILES, request))
    assert (refusal.value.code, hub.requests) == ("internet", requests)


async def test_with_the_hub_down_a_lost_macs_layers_come_from_the_full_copy(
    macs, client, hub, tied, model
):
    plan = "node3:0-2,node1:3-5"
    await client.download(model, ["node2"], Plan.parse(plan))
    await settled(client)
    assert await parts_on(client, "node1", model) == {"embed_tokens", "norm", *"345"}
    await client.configure("node2", NodeSettings(role="never"))
    hub.is_down, requests = True, hub.requests

    assert (await client.describe(model)).on_disk
    answer = Answer(client, await deploy(client, model, plan), STORY)
    await answer.more()
    await macs.kill("node3")
    await answer.until(lambda: answer.interruptions)
    await answer.more()
    assert (await answer.end()).plan == Plan.parse("node1:0-5")
    answer.check(tied)
    assert same_files(stored(await client.library(), "node1", model), tied)
    assert hub.requests == requests
    await client.configure("node2", NodeSettings(role="dedicated"))


async def test_a_change_that_waits_for_a_download_does_not_hold_up_a_recovery(
    client, hub, tied, model
):
    await client.keep_whole(False)
    await client.download(model, ["node1"])
    await settled(client)
    first = await deploy(client, model, "node1:0-5")
    answer = Answer(client, first, STORY)
    await answer.more()

    draft = hub.add(f"{model}-draft", tied)
    hub.holds[draft, BIG] = MB
    tuning = Tuning(speculation="model", draft_model=draft)
    await client.deploy(DeployRequest(model=model, plan=first.plan, tuning=tuning))
    await inventory_when(client, lambda found: found.transfers)
    os.kill(first.workers[0].pid, signal.SIGKILL)
    await answer.until(lambda: answer.interruptions)
    await answer.more()

    del hub.holds[draft, BIG]
    assert (await client.wait_ready(first.id)).workload.tuning == tuning
    await answer.more()
    await answer.end()
    answer.check(tied)
    await client.keep_whole(True)

"""Deployments that must be refused before any weight is read."""

import json
import shutil

import mlx.core as mx
import pytest

from tests.support.cluster import STORY, ask, deploy
from tests.support.reference import greedy_tokens
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import MB


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ("node1:0-1,node2:3-5", "No node holds layer 2. Start node2 at layer 2."),
        ("node1:0-3,node2:3-5", "Both node1 and node2 hold layer 3. Start node2 at layer 4."),
        ("node1:0-2,studio:3-5", "No paired node is called studio. Use one of node1, node2"),
        ("node1:0-2,node2:3-5", r"node2 is \d+ MB short.*Move layers"),
    ],
)
async def test_a_bad_plan_starts_nothing(client, tiny_model, node2_settings, plan, message):
    await node2_settings(memory_limit_bytes=100 * MB)
    with pytest.raises(ThunderloomError, match=message):
        await client.deploy(DeployRequest(model=str(tiny_model), plan=plan))
    status = await client.status()
    assert not status.deployments
    assert not any(node.reserved_bytes for node in status.nodes)


def without_weights(model, folder, ending):
    shutil.copytree(model, folder)
    weights = mx.load(str(model / "model.safetensors"))
    kept = {name: weight for name, weight in weights.items() if not name.endswith(ending)}
    mx.save_safetensors(str(folder / "model.safetensors"), kept)
    return DeployRequest(model=str(folder), plan="node1:0-2,node2:3-5")


async def test_a_checkpoint_that_lacks_a_weight_never_loads(client, tiny_model, tmp_path):
    in_one_layer = without_weights(tiny_model, tmp_path / "one", "4.mlp.up_proj.weight")
    with pytest.raises(ThunderloomError, match=r"lacks the weight mlp.up_proj.weight in layer 4"):
        await client.deploy(in_one_layer)
    # The headers look consistent, so only a worker notices.
    started = await client.deploy(without_weights(tiny_model, tmp_path / "all", "up_proj.weight"))
    phases = set()
    with pytest.raises(
        ThunderloomError, match=r"lacks the weight model.layers.0.mlp.up_proj.weight and 5 more"
    ):
        await client.wait_ready(started.id, lambda d: phases.update(w.phase for w in d.workers))
    assert phases <= {"waiting", "checking"}


async def test_a_pinned_device_that_is_absent_is_named(client, tiny_model, node2_settings):
    absent = "cuda" if mx.metal.is_available() else "metal"
    await node2_settings(device=absent)
    with pytest.raises(ThunderloomError, match=r"On node2: \w+ is not available.*automatic"):
        await deploy(client, tiny_model, "node2:0-5")


def untidy_copy(model, cache):
    """A copy in the Hub cache's layout, in two files with no index.

    It has Windows' encoding and line ends, and the Finder's hidden files.
    """
    blobs, snapshot = cache / "blobs", cache / "snapshots" / "4f2a"
    shutil.copytree(model, blobs, ignore=shutil.ignore_patterns("*.safetensors"))
    weights = sorted(mx.load(str(model / "model.safetensors")).items())
    for half in (0, 1):
        name = f"model-0000{half + 1}-of-00002.safetensors"
        mx.save_safetensors(str(blobs / name), dict(weights[half::2]))
    as_on_windows = {"encoding": "utf-8-sig", "newline": "\r\n"}
    for file in blobs.glob("*config.json"):
        settings = json.loads(file.read_text())
        if template := settings.pop("chat_template", None):
            (blobs / "chat_template.jinja").write_text(template, **as_on_windows)
        file.write_text(json.dumps(settings, indent=1), **as_on_windows)
    snapshot.mkdir(parents=True)
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(f"../../blobs/{blob.name}")
        (snapshot / f"._{blob.name}").write_bytes(b"\0\5\26\7")
        blob.chmod(0o444)
    for folder in (snapshot, snapshot.parent):
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    snapshot.chmod(0o555)
    return cache


async def test_an_untidy_folder_runs_and_keeps_running_after_a_bad_plan(
    client, tiny_model, tmp_path
):
    cache = untidy_copy(tiny_model, tmp_path / "Modèles [4-bit] ~" / "models--org--tiny")
    folder = f"'{cache}' "
    deployment = await deploy(client, folder, "node1:0-5", device="cpu")
    assert deployment.workers[0].device.fallback is None
    with pytest.raises(ThunderloomError, match="No node holds"):
        await deploy(client, folder, "node1:0-4")
    result = await ask(client, deployment, STORY, max_tokens=8)
    assert result.token_ids == greedy_tokens(tiny_model, STORY, 8)

"""Pictures on real agents and workers, with the model split."""

import os
import signal

import pytest

from tests.support.cluster import deploy, in_process
from tests.support.pictures import picture
from tests.support.sweeps import sampled
from tests.support.vision_models import (
    VISION_MODELS,
    assert_as_mlx_vlm,
    question,
    save_vision_model,
)
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Finished, Token
from thunderloom.domain.tuning import Tuning

PARTS = "Compare ", picture(1), " with ", picture(2, (24, 56))
OPTIONS = {"concurrency": 2, "context_tokens": 512, "tuning": Tuning(chunk_tokens=7)}
PIPELINE, MOVED, TENSOR = "node1:0,node2:1-5", "node1:0-1,node2:2-5", "node1*3+node2:0-5"
CASES = [
    (name, disturbance)
    for name in VISION_MODELS
    for disturbance in ("move", "crash", "tensor")
    if (name, disturbance) != ("gemma4_per_layer", "tensor")
]


@pytest.mark.parametrize(("name", "how"), sampled(CASES, [("qwen3_vl", "move")]))
async def test_a_split_model_matches_mlx_vlm_through_a_move_or_a_crash(name, how, client, tmp_path):
    folder = save_vision_model(tmp_path / name, name)
    deployment = await deploy(client, folder, TENSOR if how == "tensor" else PIPELINE, **OPTIONS)
    assert deployment.sees_pictures
    count = 0
    async for event in client.generate(deployment.id, question(*PARTS, count=40)):
        count += isinstance(event, Token)
        if isinstance(event, Finished):
            result = event.result
        elif how == "crash" and count == 1 and isinstance(event, Token):
            os.kill(deployment.workers[0].pid, signal.SIGKILL)
    assert_as_mlx_vlm(folder, PARTS, result.prompt_tokens, result.logprobs)
    if how == "move":
        await deploy(client, folder, MOVED, **OPTIONS)
        parts = *PARTS, "And the second?"
        (moved,) = await client.complete(deployment.id, question(*parts))
        assert moved.cached_tokens > result.prompt_tokens - 16
        assert_as_mlx_vlm(folder, parts, moved.prompt_tokens, moved.logprobs)


def test_run_refuses_a_picture_before_it_deploys_a_text_model(
    cluster_home, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setenv("THUNDERLOOM_HOME", str(cluster_home.path))
    (path := tmp_path / "photo.png").write_bytes(PARTS[1])
    with pytest.raises(ThunderloomError, match="cannot see pictures"):
        in_process("run", tiny_model, "--image", path, "--prompt", "What?")
    with pytest.raises(ThunderloomError, match=r"config\.json is not a picture"):
        in_process("run", tiny_model, "--image", tiny_model / "config.json", "--prompt", "What?")

"""Sampling settings on real workers, and the documented Python example."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import pytest
from mlx_lm import load

from tests.support.cluster import STORY, deploy, request_for
from thunderloom.client import Request, Sampling

EVERYTHING = {
    "temperature": 0.9,
    "seed": 3,
    "top_k": 10**6,
    "min_p": 0.01,
    "typical_p": 0.95,
    "eta_cutoff": 1e-6,
    "repetition_penalty": 1.2,
    "frequency_penalty": 0.3,
    "logit_bias": {2: 100},  # the end-of-sequence token, which `min_tokens` must suppress
    "min_tokens": 5,
    "num_sequences": 2,
}
SCHEMA = {
    "type": "object",
    "properties": {"tall": {"type": "boolean"}, "colour": {"enum": ["red", "weiß"]}},
    "required": ["tall", "colour"],
    "additionalProperties": False,
}


async def answers(client, deployment):
    requests = {
        "sampled": request_for(STORY, **EVERYTHING),
        "beams": Request(
            prompt=(5, 6, 7),
            sampling=Sampling(max_tokens=4, num_beams=3, num_sequences=3, logprobs=2),
        ),
        "schema": request_for(STORY, temperature=1, seed=1).model_copy(
            update={"json_schema": SCHEMA}
        ),
    }
    return {name: await client.complete(deployment.id, item) for name, item in requests.items()}


async def test_every_setting_gives_the_same_reply_on_another_plan(client, tiny_model):
    alone = await answers(client, await deploy(client, tiny_model, "node1:0-5"))
    deployment = await deploy(client, tiny_model, "node1+node2:0-1,node3:2-2,node1+node2:3-5")
    spread = await answers(client, deployment)
    for name, results in alone.items():
        assert [r.token_ids for r in spread[name]] == [r.token_ids for r in results]

    first, second = spread["sampled"]
    assert first.token_ids != second.token_ids
    assert {(r.completion_tokens, r.finish_reason) for r in (first, second)} == {
        (6, "end_of_sequence")
    }
    assert await client.count_tokens(deployment.id, request_for(STORY)) == first.prompt_tokens
    assert set(json.loads(spread["schema"][0].text)) == {"tall", "colour"}

    # Beams resume from cached prefixes, so a wrong one would show in their log-probabilities.
    model, _ = load(str(tiny_model))
    for beam in spread["beams"]:
        rows = nn.log_softmax(model(mx.array([[5, 6, 7, *beam.token_ids]]))[0, 2:-1])
        for row, item in zip(rows, beam.logprobs, strict=True):
            assert item.logprob == pytest.approx(row[item.id].item(), abs=1e-4)
            assert [top.id for top in item.top] == mx.argsort(-row)[:2].tolist()


@pytest.mark.usefixtures("smollm")
def test_the_documented_example_runs(cluster_home):
    page = (Path(__file__).parents[2] / "docs" / "reference" / "python.md").read_text()
    example = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    environment = os.environ | {"THUNDERLOOM_HOME": str(cluster_home.path)}
    assert "Paris" in subprocess.check_output(
        [sys.executable, "-c", example], env=environment, text=True
    )

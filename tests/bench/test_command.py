"""`thunderloom bench` on real workers."""

import asyncio
import json
import os
from functools import partial

from tests.support.cluster import STORY, ask, deploy, thunderloom
from tests.support.reference import greedy_tokens
from thunderloom.domain.tuning import Tuning


async def test_bench_times_the_running_deployment_as_it_is(client, cluster_home, tiny_model):
    plan = "node1:0-2,node2:3-5"
    tuning = Tuning(block_tokens=4)
    deployment = await deploy(client, tiny_model, plan, context_tokens=64, tuning=tuning)
    environment = os.environ | {"THUNDERLOOM_HOME": str(cluster_home.path)}
    bench = partial(asyncio.to_thread, thunderloom, "bench", env=environment)

    refused, done = await asyncio.gather(
        bench(tiny_model.name, "--prompt-tokens", 100, "--json"),
        bench("--runs", 1, "--max-tokens", 4, "--streams", 3, "--json"),
    )
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "32 tokens at most" in refused.stderr

    report = json.loads(done.stdout)
    cold, cached, many = report["cold_prompt"], report["cached_prompt"], report["many_streams"]
    assert (report["plan"], report["notes"]) == (plan, [])
    assert cold["cached_tokens"] < 8 < 24 < cached["cached_tokens"] <= cold["prompt_tokens"] <= 32
    assert (many["streams"], many["completion_tokens"]) == (3, 4)
    for timing in (cold, cached, report["one_stream"], many):
        assert timing["tokens_per_second"]["median"] > 0
        assert 0 <= timing["bubble_ratio"]["median"] <= 1

    effects = {effect["compression"]["kind"]: effect for effect in report["compressions"]}
    plain = effects.pop("none")
    assert (plain["saved"], plain["kl_divergence"], plain["top1_agreement"]) == (0, 0, 1)
    assert all(effect["saved"] > 0 for effect in effects.values())
    assert effects["16-bit"]["saved"] < effects["8-bit"]["saved"] < effects["4-bit"]["saved"]
    drift = [effects[kind]["kl_divergence"] for kind in ("8-bit", "4-bit", "top-k", "random-k")]
    assert drift == sorted(set(drift))

    assert (await client.status()).deployment(deployment.id).epoch == deployment.epoch
    after = await ask(client, deployment, STORY, max_tokens=5)
    assert after.token_ids == greedy_tokens(tiny_model, STORY, 5)

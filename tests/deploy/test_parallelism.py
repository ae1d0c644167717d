"""Tensor, hybrid, interleaved and replicated plans, on real agents and workers."""

import asyncio
import shutil
from contextlib import aclosing

import mlx.core as mx
import pytest

from tests.support.architectures import resized, save_model, tiny_config
from tests.support.checkpoints import TINY_LLAMA
from tests.support.cluster import STORY, ask, deploy, request_for, until
from tests.support.reference import greedy_tokens
from thunderloom.domain.deployment import Workload
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Request
from thunderloom.domain.sampling import Sampling
from thunderloom.domain.units import MB
from thunderloom.planner.memory_model.footprint import footprints

LONG = "one two three " * 100


@pytest.mark.parametrize(
    "plan",
    [
        pytest.param("node1+node2:0-1,node3*2+node4:2-5", marks=pytest.mark.sweep),
        "node1:0-0,node2+node3:1-2,node1:3-4,node2+node3:5-5",
        pytest.param("node2:0-1,node1:2-3,node2:4-5", marks=pytest.mark.sweep),
    ],
    ids=["two by two", "interleaved hybrid", "uneven interleaving"],
)
async def test_a_plan_keeps_requests_apart_and_reuses_their_caches(client, tiny_model, plan):
    deployment = await deploy(client, tiny_model, plan, concurrency=2)
    results = await asyncio.gather(
        *(ask(client, deployment, m, max_tokens=6) for m in (LONG, STORY))
    )
    assert [r.token_ids for r in results] == [
        greedy_tokens(tiny_model, m, 6) for m in (LONG, STORY)
    ]
    again = await ask(client, deployment, LONG, max_tokens=6)
    assert (again.token_ids, again.cached_tokens) == (results[0].token_ids, again.prompt_tokens - 1)


@pytest.mark.skipif(mx.metal.is_available(), reason="Its kernels run there.")
async def test_a_model_with_metal_kernels_is_split_elsewhere_and_says_why_it_is_slower(
    client, tiny_model, tmp_path
):
    config = resized(tiny_config("muse_spark"), vocab_size=TINY_LLAMA["vocab_size"])
    folder = save_model(tmp_path / "muse", config)
    for file in tiny_model.glob("tokenizer*"):
        shutil.copy(file, folder)
    deployment = await deploy(client, folder, "node1*2+node2:0-2,node3:3-5")
    result = await ask(client, deployment, STORY, max_tokens=6)
    expected = greedy_tokens(folder, STORY, 6, patched=True, tokenizer_folder=tiny_model)
    assert result.token_ids == expected
    for worker in deployment.workers:
        assert "routing run as plain MLX operations on " in worker.device.fallback


async def nodes_that_ran(client, deployment, *turns):
    request = request_for(*turns, max_tokens=24)
    result = [event async for event in client.generate(deployment.id, request)][-1].result
    async with aclosing(client.samples(deployment.id)) as batches:
        async for batch in batches:
            for sample in (sample for sample in batch if sample.request_id == request.id):
                return {timing.node for timing in sample.nodes}, result
    raise AssertionError("the request left no samples")


async def test_replicas_share_the_load_and_keep_their_conversations(client, tiny_model):
    deployment = await deploy(client, tiny_model, "node1:0-5;node2:0-2,node3:3-5")
    topics = ("Tell me about the sea.", "Explain how bridges stand.")
    firsts = await asyncio.gather(*(nodes_that_ran(client, deployment, t) for t in topics))
    assert sorted(len(nodes) for nodes, _ in firsts) == [1, 2]
    for topic, (nodes, first) in reversed(list(zip(topics, firsts, strict=True))):
        assert first.token_ids == greedy_tokens(tiny_model, topic, 24)
        again, second = await nodes_that_ran(client, deployment, topic, first.text, "More.")
        assert again == nodes
        assert second.cached_tokens >= first.prompt_tokens
    many = await asyncio.gather(*(ask(client, deployment, STORY, max_tokens=4) for _ in range(6)))
    assert {result.token_ids for result in many} == {greedy_tokens(tiny_model, STORY, 4)}


async def test_models_share_a_node_within_its_memory(client, tiny_model, tmp_path, node2_settings):
    await node2_settings(memory_limit_bytes=800 * MB)
    models = [tiny_model, *(shutil.copytree(tiny_model, tmp_path / name) for name in "ab")]
    running = await asyncio.gather(*(deploy(client, model, "node2:0-5") for model in models[:2]))
    await until(client, lambda status: len(status.node("node2").reserved_bytes) == 2)
    with pytest.raises(ThunderloomError, match=r"node2 is \d+ MB short"):
        await deploy(client, models[2], "node2:0-5")
    await client.stop(running[0].id)
    result = await ask(client, running[1], STORY, max_tokens=4)
    assert result.token_ids == greedy_tokens(tiny_model, STORY, 4)


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory, tiny_model):
    """In bfloat16, with layers about as large as its embedding."""
    sizes = {"hidden_size": 256, "intermediate_size": 12288, "num_hidden_layers": 4}
    folder = save_model(tmp_path_factory.mktemp("wide") / "wide", TINY_LLAMA | sizes, mx.bfloat16)
    for file in tiny_model.glob("tokenizer*"):
        shutil.copy(file, folder)
    return folder


async def test_loading_holds_little_more_than_the_share(client, wide_model):
    deployment = await deploy(client, wide_model, "node1*3+node2:0-2,node3:3-3")
    spec = await client.describe(str(wide_model))
    planned = footprints(spec, deployment.plan, Workload())
    allowance = max(spec.embedding_bytes, spec.layers[0].weight_bytes)
    for worker in deployment.workers:
        share = planned[worker.node].widened(spec).weight_bytes
        assert worker.weight_bytes == pytest.approx(share, rel=0.05)
        assert worker.peak_bytes <= 1.1 * (share + allowance)


async def test_a_tensor_parallel_group_computes_in_one_precision(
    client, wide_model, node2_settings
):
    spec = await client.describe(str(wide_model))
    plan = Plan.parse("node1+node2:0-1,node3:2-3")
    need = footprints(spec, plan, Workload())["node2"]
    await node2_settings(memory_limit_bytes=need.total_bytes + MB)  # no room for float32
    deployment = await deploy(client, wide_model, plan)
    dtypes = [worker.device.dtype for worker in deployment.workers]
    assert dtypes == ["bfloat16", "bfloat16", "float32"]
    events = client.generate(deployment.id, Request(prompt="Hi", sampling=Sampling(max_tokens=2)))
    assert [event async for event in events][-1].result.completion_tokens == 2

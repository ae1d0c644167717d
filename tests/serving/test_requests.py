"""Requests on one shared two-node deployment of a tiny model."""

import asyncio
from contextlib import aclosing

import psutil
import pytest

from tests.support.cluster import STORY, ask, deploy, request_for, stop_all, until
from tests.support.reference import greedy_tokens
from thunderloom.domain.history import History
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Finished, Prefill, Request, Token
from thunderloom.domain.speed import NodeSpeed
from thunderloom.domain.tuning import Tuning
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.planner.prediction import Predictor
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home


@pytest.fixture(scope="module")
def deployment(cluster_home, tiny_model):
    async def with_client(action):
        async with Client(cluster_home) as client:
            return await action(client)

    options = {"plan": "node1:0-1,node2:2-5", "context_tokens": 1024, "concurrency": 2}
    options["tuning"] = Tuning(speculation="off")  # so that a step is a token
    yield asyncio.run(with_client(lambda client: deploy(client, tiny_model, **options)))
    asyncio.run(with_client(stop_all))


@pytest.fixture
async def client(cluster_home):
    async with Client(cluster_home) as client:
        yield client


async def test_a_long_prompt_is_prefilled_in_chunks_and_reports_progress(
    client, deployment, tiny_model
):
    message = "one two three " * 220
    events = [e async for e in client.generate(deployment.id, request_for(message, max_tokens=8))]
    result = events[-1].result
    done = [event.done_tokens for event in events if isinstance(event, Prefill)]
    assert len(done) >= 3
    assert done == sorted(done)
    assert result.prompt_tokens - 32 < done[-1] < result.prompt_tokens
    assert result.token_ids == greedy_tokens(tiny_model, message, 8)


async def test_concurrent_requests_do_not_disturb_each_other(client, deployment, tiny_model):
    asked = [("Question " * number, 60 - 7 * number) for number in range(1, 8)]
    results = await asyncio.gather(*(ask(client, deployment, m, max_tokens=n) for m, n in asked))
    assert [r.token_ids for r in results] == [greedy_tokens(tiny_model, m, n) for m, n in asked]

    def idle_stats(status):
        return next((t for t in status.deployment(deployment.id).tallies if not t.running), None)

    stats = idle_stats(await until(client, idle_stats))
    assert 0 < stats.bubble_ratio_since(None) < 1
    assert stats.running_kv == 0 < stats.cached_kv <= 1


async def test_a_lone_request_corrects_the_predictor(client, deployment, tiny_model):
    def paced(status):
        return next((t.pace for t in status.deployment(deployment.id).tallies), None)

    await ask(client, deployment, STORY, max_tokens=40)
    status = await until(client, paced)
    pace, spec = paced(status), describe_for_planning(str(tiny_model))
    assumed = NodeSpeed(weight_bytes_per_s=1e9, cache_bytes_per_s=1e9, flops_per_s=1e9, layer_ms=1)
    nodes = [
        node.model_copy(update={"speeds": {spec.fingerprint: assumed}}) for node in status.nodes
    ]
    # The agent may already have stored these speeds, and they would then be used as they are.
    status = status.model_copy(update={"nodes": nodes, "history": History()})
    predictor = Predictor(spec, status, deployment.workload, pace.context_tokens)
    prediction = predictor.predict(deployment.plan)
    assert prediction.basis == "running"
    assert 1000 / prediction.decode_tokens_per_second == pytest.approx(pace.latency_ms, rel=0.25)


async def test_a_mac_that_holds_no_layers_can_use_the_model(cluster_home, deployment, tiny_model):
    async with Client(Home(cluster_home.path / "local-nodes" / "node4")) as other:
        result = await ask(other, deployment, STORY, max_tokens=8)
    assert result.token_ids == greedy_tokens(tiny_model, STORY, 8)


async def test_a_seed_repeats_a_reply(client, deployment):
    first, again, other = [
        await ask(client, deployment, STORY, temperature=1, seed=seed, max_tokens=12)
        for seed in (7, 7, 8)
    ]
    assert first.token_ids == again.token_ids != other.token_ids


async def test_a_stop_sequence_ends_the_text_before_itself(client, deployment):
    whole = await ask(client, deployment, STORY, max_tokens=12)
    stop = whole.tokens[4][-1] + whole.tokens[5]
    cut = await ask(client, deployment, STORY, max_tokens=12, stop=[stop])
    assert (cut.text, cut.finish_reason) == (whole.text.partition(stop)[0], "stop_sequence")


async def test_cancel_keeps_the_partial_reply(client, deployment):
    request, text = request_for(STORY), ""
    async for event in client.generate(deployment.id, request):
        if isinstance(event, Token):
            if not text:
                await client.cancel(deployment.id, request.id)
            text += event.text
    assert isinstance(event, Finished)
    assert event.result.finish_reason == "cancelled"
    assert text
    assert event.result.text.startswith(text)


async def test_a_disconnect_aborts_its_request(client, deployment, tiny_model):
    left = [request_for(f"Hello {number}") for number in range(3)]
    for request in left:
        async with aclosing(client.generate(deployment.id, request)) as events:
            await anext(events)
    result = await ask(client, deployment, STORY, max_tokens=8)
    assert result.token_ids == greedy_tokens(tiny_model, STORY, 8)
    async with aclosing(client.samples(deployment.id)) as batches:
        steps = [s for s in await anext(batches) if s.request_id in {r.id for r in left}]
    # A single request that was not aborted would have run until the context was full.
    assert sum(step.yielded for step in steps) < 900


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("word " * 2000, r"2,001 tokens.*1,024"), ("x" * 70_000, "70,000 characters"), ("", "empty")],
    ids=["long", "huge", "empty"],
)
async def test_a_prompt_that_cannot_run_is_refused_alone(client, deployment, prompt, message):
    with pytest.raises(ThunderloomError, match=message):
        await anext(client.generate(deployment.id, Request(prompt=prompt)))
    assert (await ask(client, deployment, STORY, max_tokens=2)).completion_tokens == 2


async def test_samples_time_every_token_and_count_every_byte(client, deployment):
    request = request_for("Measure this.", max_tokens=10)
    result = [event async for event in client.generate(deployment.id, request)][-1].result
    tokens = []
    async with aclosing(client.samples(deployment.id)) as batches:
        while len(tokens) < 10:
            mine = (sample for sample in await anext(batches) if sample.request_id == request.id)
            tokens += [sample for sample in mine if sample.token_index is not None]
    assert [sample.token_index for sample in tokens] == list(range(result.completion_tokens))
    for sample in tokens[1:]:
        assert [timing.node for timing in sample.nodes] == ["node1", "node2"]
        assert all(timing.compute_ms > 0 and timing.wait_ms > 0 for timing in sample.nodes)
        assert sum(t.compute_ms + t.transfer_ms for t in sample.nodes) < sample.latency_ms
        carried = {(link.source, link.target): link.bytes for link in sample.links}
        if sample.token_index > 1:  # the step before also stores the prompt's KV blocks
            assert carried["node2", "node1"] == 256  # the minimum size of a frame
            assert 64 * 4 < carried["node1", "node2"] < 64 * 4 + 256  # with the hidden state


async def test_idle_workers_park_and_wake(client, deployment, tiny_model):
    workers = [psutil.Process(worker.pid) for worker in deployment.workers]
    for _ in range(2):
        result = await ask(client, deployment, STORY, max_tokens=8)
        assert result.token_ids == greedy_tokens(tiny_model, STORY, 8)
        async with asyncio.timeout(30):  # an unparked worker busy-waits on the ring for ever
            while any([await asyncio.to_thread(w.cpu_percent, 0.3) for w in workers]):
                pass

"""Two real nodes with nothing deployed, asked by the official clients."""

import asyncio
import json
import os
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import ollama
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.api.clients import HELLO, clients_of
from tests.embeddings.checkpoints import TEXTS, write_tiny
from tests.embeddings.reference import least_cosine, reference
from tests.support.checkpoints import TINY_LLAMA, write_checkpoint
from tests.support.cluster import ask, deploy, in_process, running_agents, until
from tests.support.fake_hub import serving_hub
from tests.support.separate_disks import settled
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.node import NodeSettings
from thunderloom.domain.units import MB
from thunderloom.protocol.client import Client

A, B, EMBEDDER, ABSENT = "maker/alpha", "maker/beta", "maker/embedder", "maker/absent"
SHORT = {"num_predict": 4, "temperature": 0}


@dataclass(frozen=True)
class Cluster:
    homes: list
    urls: list
    hub: object
    folder: Path


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, smollm_folder):
    """Only node1 has the files, and only node2 may run a model."""
    folder = tmp_path_factory.mktemp("on-demand")

    async def set_up(homes):
        async with Client(homes[0]) as one, Client(homes[1]) as two:
            await one.pair((await two.status()).this_mac.address, await two.new_code())
            for client in (one, two):
                await until(client, lambda status: sum(n.online for n in status.nodes) == 2)
            await one.configure("node1", NodeSettings(role="never"))
            for model in (A, B, EMBEDDER):
                await one.download(model, ["node1"])
            await settled(one)
            settings = ApiSettings(enabled=True, port=0, on_demand=True)
            return [(await client.configure_api(settings)).urls[0] for client in (one, two)]

    with serving_hub() as hub:
        for model, layers in ((A, 2), (B, 3), (ABSENT, 1)):
            sizes = {"hidden_size": 32, "max_position_embeddings": 2048}
            config = TINY_LLAMA | sizes | {"num_hidden_layers": layers}
            hub.add(model, write_checkpoint(folder / model, config, smollm_folder))
        hub.add(EMBEDDER, write_tiny(folder / EMBEDDER, "xlm-roberta"))
        private = {"HF_ENDPOINT": hub.url, "HF_HUB_CACHE": str(folder / "empty")}
        with (
            patch.dict(os.environ, private | {"MLX_DISABLE_COMPILE": "1"}),
            running_agents(folder, ["node1", "node2"]) as agents,
        ):
            homes = [agent.home for agent in agents]
            urls = asyncio.run(set_up(homes))
            hub.requests = 0
            yield Cluster(homes, urls, hub, folder)


@pytest.fixture
async def client(cluster):
    async with Client(cluster.homes[0]) as client:
        yield client
        with patch.dict(os.environ, THUNDERLOOM_HOME=str(cluster.homes[1].path)):
            await asyncio.to_thread(in_process, "stop")
        await until(client, lambda status: not any(node.reserved_bytes for node in status.nodes))
        await limit_memory(client, 1500 * MB)
    assert cluster.hub.requests == 0


async def limit_memory(client, size_bytes):
    await client.configure("node2", NodeSettings(memory_limit_bytes=size_bytes))
    await until(client, lambda status: status.node("node2").usable_bytes == size_bytes)


@asynccontextmanager
async def ollama_at(url):
    async with ollama.AsyncClient(url) as client:
        yield client


async def samples(clients):
    async with clients.http.get("/metrics") as response:
        text = await response.text()
    found = {}
    for family in text_string_to_metric_families(text):
        for each in family.samples:
            key = each.name.removeprefix("thunderloom_"), each.labels.get("model_name")
            found[key] = found.get(key, 0) + each.value
    return text, found


async def test_the_official_clients_need_nothing_deployed(cluster, client):
    async with ollama_at(cluster.urls[0]) as llama, clients_of(cluster.urls[0]) as clients:
        assert await clients.health() == 200
        assert [each.model for each in (await llama.list()).models] == [A, B, EMBEDDER]
        assert [each.id async for each in clients.openai.models.list()] == [A, B, EMBEDDER]
        assert (await llama.show(A)).capabilities == ["completion"]
        assert (await llama.show(EMBEDDER)).modelinfo["xlm-roberta.context_length"] == 300
        assert (await llama.ps()).models == []
        _, before = await samples(clients)

        secret = [{"role": "user", "content": "swordfish"}]
        reply, embedded = await asyncio.gather(
            llama.chat("alpha:latest", secret, options=SHORT), llama.embed("embedder", TEXTS)
        )
        assert (reply.eval_count, reply.done_reason) == (4, "length")
        assert reply.load_duration > 0
        assert least_cosine(embedded.embeddings, reference("xlm-roberta")) > 0.9999
        stream = await llama.generate(A, "swordfish", stream=True, options=SHORT)
        parts = [part async for part in stream]
        assert "".join(part.response for part in parts) == reply.message.content
        schema = {"type": "object", "properties": {"a": {"type": "boolean"}}, "required": ["a"]}
        shaped = await llama.chat(A, HELLO, format=schema | {"additionalProperties": False})
        assert json.loads(shaped.message.content)["a"] in (True, False)
        twice = await clients.openai.chat.completions.create(
            model=A, messages=HELLO, max_tokens=3, n=2
        )
        counted = await clients.openai.responses.input_tokens.count(model=A, input="Hello")
        assert counted.input_tokens == twice.usage.prompt_tokens

        many = [TEXTS[index % 5] for index in range(300)]  # more than one job
        # The client asks for base64, which its own strict validation does not expect.
        lenient = clients.openai.copy(_extra_kwargs={"_strict_response_validation": False})
        vectors = await lenient.embeddings.create(model=EMBEDDER, input=many, dimensions=8)
        expected = reference("xlm-roberta")[[index % 5 for index in range(300)], :8]
        assert least_cosine([each.embedding for each in vectors.data], expected) > 0.9999

        text, after = await samples(clients)
        grown = {key: value - before.get(key, 0) for key, value in after.items()}
        ours = reply, parts[-1], shaped
        generated = sum(each.eval_count for each in ours) + twice.usage.completion_tokens
        prompts = sum(each.prompt_eval_count for each in ours) + twice.usage.prompt_tokens
        assert grown["generation_tokens_total", A] == generated
        assert grown["prompt_tokens_total", A] == prompts
        assert grown["request_success_total", A] == 4
        assert grown["time_to_first_token_seconds_count", A] == 4
        assert grown["inter_token_latency_seconds_count", A] == generated - 5
        assert grown["prefix_cache_hits_total", A] > 0
        tokens = embedded.prompt_eval_count + vectors.usage.prompt_tokens
        assert grown["prompt_tokens_total", EMBEDDER] == tokens
        assert (after["num_requests_running", A], after["node_up", None]) == (0, 2)
        assert "swordfish" not in text

        with pytest.raises(openai.BadRequestError, match=r"input\.5: .* is 300 tokens"):
            await clients.openai.embeddings.create(model=EMBEDDER, input=list(TEXTS))
        with pytest.raises(ollama.ResponseError, match=r"input\.5"):
            await llama.embed(EMBEDDER, TEXTS, truncate=False)
        running = {each.model: each.context_length for each in (await llama.ps()).models}
        assert running == {A: 2048, EMBEDDER: 300}

        floats = await clients.openai.embeddings.create(
            model=EMBEDDER, input=TEXTS[0], encoding_format="float"
        )
        assert floats.data[0].embedding == pytest.approx(embedded.embeddings[0], abs=1e-5)

        assert (await llama.generate(A, keep_alive=0)).done_reason == "unload"
        await llama.embed(EMBEDDER, "Hi", keep_alive="100ms")
        await until(client, lambda status: not status.node("node2").reserved_bytes)


async def test_a_request_never_downloads_or_opens_a_path(cluster, client):
    async with ollama_at(cluster.urls[1]) as llama:
        for name in (ABSENT, "smollm2-135m", cluster.folder / ABSENT, f"https://hf.co/{ABSENT}"):
            for call in (llama.generate, llama.embed):
                with pytest.raises(ollama.ResponseError, match="not found") as refusal:
                    await call(str(name), "Hi")
                assert refusal.value.status_code == 404
        with pytest.raises(ollama.ResponseError, match="thunderloom models download"):
            await llama.pull(ABSENT)


async def test_two_models_take_turns_in_the_room_for_one(cluster, client):
    expected, needs = {}, []
    for model in (A, B):
        deployment = await deploy(client, model, context_tokens=512)
        expected[model] = (await ask(client, deployment, "Hello", max_tokens=4)).text
        needs += (await client.status()).node("node2").reserved_bytes.values()
        await client.stop(deployment.id)
    assert expected[A] != expected[B]
    await limit_memory(client, limit := max(needs) + 8 * MB)
    loads, peak_bytes, held_bytes = {}, 0, 0

    async def watch():
        nonlocal peak_bytes, held_bytes
        async with aclosing(client.watch()) as statuses:
            async for status in statuses:
                loads.update({each.id: each for each in status.deployments})
                node = status.node("node2")
                peak_bytes = max(peak_bytes, sum(node.reserved_bytes.values()))
                with suppress(psutil.NoSuchProcess):
                    workers = psutil.Process(node.agent_pid).children()
                    held_bytes = max(held_bytes, sum(each.memory_info().rss for each in workers))

    async def ask_both(llama, number):
        for model in (A, B) if number % 2 else (B, A):
            reply = await llama.chat(model, HELLO, options=SHORT)
            assert reply.message.content == expected[model]

    async with (
        ollama_at(cluster.urls[0]) as one,
        ollama_at(cluster.urls[1]) as two,
        asyncio.TaskGroup() as group,
    ):
        watching = group.create_task(watch())
        await asyncio.gather(*(ask_both(one if n < 16 else two, n) for n in range(32)))
        watching.cancel()
    print(f"Reserved {peak_bytes / MB:.0f} MB and held {held_bytes / MB:.0f}, of {limit / MB:.0f}")
    assert len(loads) == 3  # one, the other for both of its halves, and the first again
    assert {each.workload.context_tokens for each in loads.values()} == {512}  # as remembered
    assert 0 < held_bytes <= limit
    assert 0 < peak_bytes <= limit

    (last,) = (await client.status()).deployments
    kept = await deploy(client, A if last.model == B else B, context_tokens=512)  # in its room
    assert (last.on_demand, kept.on_demand) == (True, False)
    async with ollama_at(cluster.urls[1]) as llama:
        with pytest.raises(ollama.ResponseError, match="node2") as refusal:
            await llama.chat(A if kept.model == B else B, HELLO)
        assert refusal.value.status_code == 503
        with pytest.raises(ollama.ResponseError, match="deployed by hand"):
            await llama.chat(kept.model, keep_alive=0)
        with pytest.raises(ollama.ResponseError, match=r"options\.num_ctx: .* 512 tokens"):
            await llama.chat(kept.model, HELLO, options={"num_ctx": 1024})
    assert (await client.status()).deployment(kept.id).state == "ready"


@pytest.mark.parametrize("fault", ["killed", pytest.param("freed", marks=pytest.mark.sweep)])
async def test_an_embedding_model_is_loaded_again_after_its_worker_is_lost(cluster, client, fault):
    async with ollama_at(cluster.urls[0]) as llama:
        asking = asyncio.create_task(llama.embed(EMBEDDER, TEXTS))

        def pid_in(status):
            return next((each.pid for each in status.node("node2").embedding_workers), None)

        pid = pid_in(await until(client, pid_in))
        if fault == "killed":
            psutil.Process(pid).kill()
        else:
            await client.configure("node1", NodeSettings())
            await client.free("node2")
        assert least_cosine((await asking).embeddings, reference("xlm-roberta")) > 0.9999
    await client.configure("node1", NodeSettings(role="never"))

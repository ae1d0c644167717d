"""`thunderloom serve`, as a real process."""

import asyncio
import signal
import socket
import sys

import psutil
import pytest

from tests.api.clients import CHAT, body_for, clients_of
from tests.support.cluster import in_process, is_alive, thunderloom, until
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

KEY = "correct-horse"


async def test_it_serves_from_loading_through_a_lost_worker_and_ends_cleanly(tiny_model):
    arguments = ["serve", tiny_model, "--local-nodes", "2", "--port", "0", "--api-key", KEY]
    arguments += ["--plan", "node1:0-2,node2:3-5"]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "thunderloom", *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        url = (await process.stdout.readline()).decode().strip()
        async with clients_of(url, KEY) as clients, Client() as client:
            assert await clients.health() == 503
            await until(client, lambda status: status.deployments)
            assert (await clients.ask(CHAT, temperature=0)).usage.completion_tokens == 4
            assert await clients.health() == 200

            body = body_for(CHAT, max_tokens=100, stream=True, extra_body={"min_tokens": 100})
            stream = await clients.openai.chat.completions.create(**body)
            (deployment,) = (await client.status()).deployments
            psutil.Process(deployment.workers[0].pid).kill()
            assert [chunk async for chunk in stream][-1].choices[0].finish_reason == "length"
            await until(client, lambda status: status.deployments[0].epoch > deployment.epoch)
            await client.wait_ready(deployment.id)
            assert await clients.health() == 200
            children = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.send_signal(signal.SIGTERM)
        exit_code = await process.wait()
    assert exit_code == 0
    assert not any(is_alive(child.pid) for child in children)
    assert KEY in (Home.default().path / "api.json").read_text()


async def test_a_mistake_exits_2_and_leaves_the_settings_alone(
    served, client, tiny_model, monkeypatch
):
    monkeypatch.setenv("THUNDERLOOM_HOME", str(served.path))
    before = await client.api()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for flags, words in ((["--on-network"], "API key"), (["--port", port], f"port {port}")):
            ended = thunderloom("serve", tiny_model, *flags)
            assert ended.returncode == 2
            assert words in ended.stderr
    assert (await client.api()).settings == before.settings


async def test_the_api_closes_when_serve_is_killed(client, served, tiny_model, monkeypatch):
    monkeypatch.setenv("THUNDERLOOM_HOME", str(served.path))
    before = (await client.api()).settings
    command = sys.executable, "-m", "thunderloom", "serve", tiny_model, "--port", "0"
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        port = (await process.stdout.readline()).decode().strip().rpartition(":")[2]
        assert f"port {port} is open to programs on that Mac" in thunderloom("status").stdout
    finally:
        process.kill()
        await process.wait()
    await until(
        client, lambda status: not (status.this_mac.api and status.this_mac.api.is_temporary)
    )
    assert (await client.api()).settings == before


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name one, or add --on-demand"),
        (["smollm2-135m", "--idle-unload", "1m"], "Add --on-demand"),
        (["--on-demand", "--context", "512"], "need a model"),
    ],
)
def test_flags_that_could_have_no_effect_are_refused(flags, words):
    with pytest.raises(ThunderloomError, match=words):
        in_process("serve", *flags)

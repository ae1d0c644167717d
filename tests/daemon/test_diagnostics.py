"""Two agents that serve a real chat: staying awake, their logs, and the export."""

import io
import json
import traceback
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch
from zipfile import ZipFile

import aiohttp

from tests.support.cluster import deploy, eventually, until
from tests.support.in_process import agents_in
from thunderloom.domain.activity import ActivityEvent
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.state_folder.logs import MAX_LOG_BYTES
from thunderloom.node.system import this_system

PROMPT, API_KEY, HUB_TOKEN = "Ask Wilhelmina\nabout marmalade", "sk-open-sesame", "hf_" + "k" * 34


def track_staying_awake(mac, awake):
    @contextmanager
    def kept_awake():
        awake.add(mac.home.path.name)
        try:
            yield
        finally:
            awake.remove(mac.home.path.name)

    mac.agent.machine.system.kept_awake = kept_awake


async def chat(client):
    state = await client.configure_api(ApiSettings(enabled=True, port=0, key=API_KEY))
    body = {"model": "default", "messages": [{"role": "user", "content": PROMPT}], "max_tokens": 8}
    url, headers = f"{state.urls[0]}/v1/chat/completions", {"Authorization": f"Bearer {API_KEY}"}
    async with aiohttp.request("POST", url, json=body, headers=headers) as response:
        return (await response.json())["choices"][0]["message"]["content"]


def fail_with(mac, text):
    """Log an exception that quotes its input, as a chat template may."""
    try:
        raise ValueError(text)
    except ValueError as error:
        cause = ThunderloomError.unexpected(error).problems[0].cause
        mac.agent.journal.record(ActivityEvent(time_s=1, title="A request failed", cause=cause))
        with (mac.home.logs / "worker.log").open("a") as log:
            traceback.print_exc(file=log)
            print(f"OSError: [Errno 2] No such file: '{Path.home()}/x?token={HUB_TOKEN}'", file=log)


async def test_serving_macs_stay_awake_and_export_nothing_private(tmp_path, tiny_model):
    awake = set()
    with (
        patch("thunderloom.daemon.agent._REFRESH_INTERVAL_S", 0.2),
        patch("pathlib.Path.home", return_value=tiny_model.parent),
        patch.object(type(this_system()), "is_on_battery", return_value=True),
    ):
        async with agents_in(tmp_path) as start:
            a, b, c = [await start(name) for name in "abc"]
            for mac in a, b:
                track_staying_awake(mac, awake)
            await a.invite(b)
            await a.invite(c)
            await c.stop()
            deployment = await deploy(a.client, tiny_model, "b:0-5", context_tokens=256)
            reply = await chat(a.client)
            status = await until(a.client, lambda status: status.node("b").reason_to_free)
            assert (awake, status.node("a").reason_to_free) == ({"b"}, None)

            (b.home.logs / "worker.log").write_bytes(b"noise\n" * MAX_LOG_BYTES)
            await eventually((b.home.logs / "worker.old.log").exists)
            fail_with(b, f"{PROMPT}\n{reply}")
            secrets = [await mac.client.new_code() for mac in (a, b)]
            secrets += [mac.home.contact().token for mac in (a, b)]
            archive = ZipFile(io.BytesIO(await a.client.diagnostics()))
            await a.client.stop(deployment.id)
            await eventually(lambda: not awake)

    files = {name: archive.read(name).decode() for name in archive.namelist()}
    everything = "\n".join(files.values())
    key_line = json.loads((b.home.path / "identity.json").read_text())["private_key"].split("\n")[1]
    private = ["Wilhelmina", "marmalade", reply, API_KEY, HUB_TOKEN, key_line]
    for secret in (*private, *secrets[2:], *map(json.dumps, secrets), f"/{tiny_model.parent.name}"):
        assert secret not in everything
    macs = json.loads(files["summary.json"])["macs"]
    assert [mac.get("folder") for mac in macs] == ["1-a", "2-b", None]
    assert "c cannot be reached" in macs[2]["missing"]
    assert macs[1]["versions"]["mlx"]
    assert json.loads(files["1-a/status.json"])["deployments"][0]["model"].endswith("/tiny-llama")
    assert "b could be freed" in files["2-b/journal.jsonl"]
    for useful in ("in fail_with\n", "ValueError: <withheld>", "[Errno 2] No such file"):
        assert useful in files["2-b/logs/worker.log"]

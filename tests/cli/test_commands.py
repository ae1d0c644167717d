"""The `thunderloom` command, as a script would run it."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import zipfile

import psutil
import pytest

from tests.support.cluster import (
    STORY,
    eventually,
    in_process,
    is_alive,
    running_nodes,
    thunderloom,
    until,
)
from tests.support.reference import greedy_tokens
from thunderloom.cli.main import main
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

COMMAND = [sys.executable, "-m", "thunderloom"]


def test_run_prints_only_json_and_leaves_no_agent(tiny_model):
    flags = ["--prompt", STORY, "--json", "--temperature", 0, "--max-tokens", 5]
    done = thunderloom("run", tiny_model.name, "--local-nodes", 2, *flags, cwd=tiny_model.parent)
    result = json.loads(done.stdout)
    assert tuple(result["token_ids"]) == greedy_tokens(tiny_model, STORY, 5)
    assert "".join(result["tokens"]) == result["text"]
    assert len(result["token_latencies_ms"]) == result["completion_tokens"] == 5
    assert result["latency_ms"] > result["time_to_first_token_ms"] > 0
    assert result["tokens_per_second"] > 0 < result["prompt_tokens"]
    assert (result["finish_reason"], result["plan"]) == ("max_tokens", "node1:0-2,node2:3-5")
    assert json.loads(in_process("status", "--json"))["nodes"] == []


def test_commands_share_a_running_cluster(tiny_model, tmp_path):
    with running_nodes(Home.default().path, 2):
        flags = ["--max-tokens", 3, "--json", "--batch-limit", 8]
        chat = thunderloom("run", tiny_model, *flags, input="Hi\n\nMore\n")
        first, second = map(json.loads, chat.stdout.splitlines())
        assert second["cached_tokens"] >= first["prompt_tokens"]

        schema = tmp_path / "schema.json"
        schema.write_text('{"enum": ["yes", "no"]}', encoding="utf-16")
        flags = ["--json-schema", schema, "--num-beams", 2, "-n", 2, "--logprobs", 1, "--json"]
        both = json.loads(in_process("run", tiny_model, "--prompt", "Well?", *flags))
        assert {json.loads(item["text"]) for item in both["sequences"]} <= {"yes", "no"}
        assert len(both["sequences"]) == 2
        assert [item["id"] for item in both["logprobs"]] == both["token_ids"]

        status = json.loads(in_process("status", "--json"))
        assert [(n["name"], n["online"]) for n in status["nodes"]] == [("node1", 1), ("node2", 1)]
        (deployment,) = status["deployments"]
        assert (deployment["model"], deployment["state"]) == (str(tiny_model), "ready")
        for node, worker in zip(status["nodes"], deployment["workers"], strict=True):
            assert psutil.Process(worker["pid"]).ppid() == node["agent_pid"]
        assert deployment["epoch"] == 1
        asyncio.run(status_shows(lambda deployment: not deployment.is_answering))
        shown = in_process("status")
        assert deployment["plan"] in shown
        assert "Tuning: batch limit 8\n" in shown
        assert "Load: 0 running, 0 waiting" in shown

        change_and_free(tiny_model, tmp_path)
        assert "Stopped" in in_process("stop", tiny_model.name)
        assert not any(is_alive(worker["pid"]) for worker in deployment["workers"])
        assert "already runs" in thunderloom("agent").stderr

        in_process("role", "node2", "never")
        refused = thunderloom("plan", tiny_model, "--plan", "node2:0-5")
        assert (refused.returncode, "node2 is set never" in refused.stderr) == (2, True)


async def status_shows(condition):
    """An offer, or the load after a reply, reaches the status a moment after the command ends."""
    async with Client() as client:
        await until(client, lambda status: condition(status.deployments[0]))


def change_and_free(model, folder):
    assert in_process("apply", "--plan", "node1:0-3,node2:4-5").endswith("node1:0-3,node2:4-5\n")
    with pytest.raises(ThunderloomError, match="No other plan is on offer"):
        in_process("apply")
    assert f"{model} now runs as node1:0-5" in in_process("free", "node2")
    with pytest.raises(ThunderloomError, match="does not fit without node1"):
        in_process("free")
    assert "online, freed" in in_process("status")
    in_process("share", "node2")
    asyncio.run(status_shows(lambda deployment: deployment.offer))
    assert "Offer: node2 is back." in in_process("status")

    events = map(json.loads, in_process("activity", "--json").splitlines())
    assert {"Model ready", "Plan changed"} <= {event["title"] for event in events}
    assert "Plan changed" not in in_process("activity", "--problems")
    archive = in_process("diagnostics", folder).strip()
    assert zipfile.ZipFile(archive).testzip() is None
    with pytest.raises(ThunderloomError, match="File exists"):
        in_process("diagnostics", archive)


def test_an_agent_prints_its_code_pairs_and_serves(tmp_path, tiny_model):
    other = os.environ | {"THUNDERLOOM_HOME": str(tmp_path / "other")}
    arguments = ["agent", "--name", "Mac mini", "--port", "0", "--memory-limit", "1.5 gb"]
    with subprocess.Popen(
        [*COMMAND, *arguments], env=other, stdout=subprocess.PIPE, text=True
    ) as p:
        try:
            hint = next(line for line in p.stdout if "thunderloom pair" in line)
            address, code = re.search(r"pair (\S+) (\d+)", hint).groups()
            assert in_process("pair", address, code[:3], code[3:]) == "Paired with Mac mini.\n"
            assert "paired with" in next(line for line in p.stdout if "paired" in line)
            assert "1.5 GB of 1.5 GB" in thunderloom("status", env=other).stdout
            # No agent runs here, so each command starts one, which must first connect to its peer.
            flags = ["--plan", "Mac mini:0-5", "--prompt", "Hi", "--max-tokens", 2, "--json"]
            assert json.loads(in_process("run", tiny_model, *flags))["completion_tokens"] == 2
            in_process("unpair", "Mac mini")
            assert next(line for line in p.stdout if "Pairing code" in line)
        finally:
            p.terminate()
    assert p.returncode == 0


async def test_local_nodes_end_even_if_the_command_is_killed(tiny_model):
    command = [*COMMAND, "run", str(tiny_model), "--local-nodes", "2"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:  # noqa: ASYNC220
        next(line for line in run.stderr if "Type a message" in line)
        family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
        run.send_signal(signal.SIGKILL)
    assert len(family) == 4
    await eventually(lambda: not any(map(is_alive, family)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nonsense", "not a folder, a Hugging Face id or a catalogue name"),
        ("run smollm2-135m --plan node1", "has no layer range"),
        ("run smollm2-135m --temperature -1", "temperature"),
        ("run smollm2-135m --temperature nan", "temperature"),
        ("run smollm2-135m --local-nodes 99", "--local-nodes"),
        ("run smollm2-135m --logit-bias the=3", "1234=-5"),
        ("run smollm2-135m --num-beams 2 -n 3", "must not exceed num_beams"),
        ("run smollm2-135m --json-schema nowhere.json", "cannot be read"),
    ],
)
def test_a_mistaken_flag_gets_a_message_and_exit_code_2(arguments, message, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["thunderloom", *arguments.split()])
    with pytest.raises(SystemExit) as ended:
        main()
    printed = capsys.readouterr()
    assert (ended.value.code, printed.out) == (2, "")
    assert message in printed.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bench", "No model is deployed"),
        ("agent --memory-limit lots", "such as 8GB"),
        ("agent --host studio", "IPv4 address"),
        ("pair 127.0.0.1:99999 123456", "is not an address"),
        ("unpair nobody", "No paired node is called nobody"),
        ("code", "not running"),
    ],
)
def test_a_mistake_gets_a_message_and_exit_code_2(arguments, message):
    done = thunderloom(*arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_doctor_passes_here_and_fails_on_an_unusable_folder(tmp_path):
    healthy = thunderloom("doctor")
    assert healthy.returncode == 0
    assert re.search("ok +Bonjour", healthy.stdout)
    (tmp_path / "file").touch()
    broken = thunderloom("doctor", env=os.environ | {"THUNDERLOOM_HOME": str(tmp_path / "file")})
    assert broken.returncode == 1
    assert "fail State" in broken.stdout

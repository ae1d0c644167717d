"""Two agents of release 0.1.0 are replaced, one after the other, by this code.

It needs the repository's history and takes minutes, so pytest runs it only when it is named.
Each release is driven through its own command line.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from thunderloom import __version__
from thunderloom_app.state.chat.store import ChatStore

RELEASE_COMMIT = "cebc60d"
TIMEOUT_S = 180

SAVE_CHAT_IN_RELEASE = """
import pathlib, sys
from thunderloom_app.state import chat, chat_store
turns = chat.Turn(role="user", text="Hi"), chat.Turn(role="assistant", text=sys.argv[2])
chat_store.ChatStore(pathlib.Path(sys.argv[1])).save(chat.Chat(id="c1", turns=turns), 1)
"""


@pytest.fixture(scope="module")
def released_source(tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("released"), Path(__file__).parents[2]
    archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=root)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


@dataclass
class Mac:
    name: str
    home: Path
    source: Path | None  # the release that is installed, or None for this code
    port: int = 0

    def run(self, *arguments, check=True):
        return self.python("-m", "thunderloom", *arguments, check=check)

    def python(self, *arguments, check=True):
        environment = os.environ | {"THUNDERLOOM_HOME": str(self.home)}
        if self.source:
            folders = (str(self.source / name) for name in ("agent", "app", "resources"))
            environment["PYTHONPATH"] = os.pathsep.join(folders)
        command = [sys.executable, "-P", *map(str, arguments)]
        options = {"capture_output": True, "text": True, "input": "", "timeout": TIMEOUT_S}
        done = subprocess.run(command, env=environment, check=False, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def error_of(self, *arguments):
        done = self.run(*arguments, check=False)
        assert done.returncode
        return " ".join(done.stderr.split())

    def start(self):
        flags = "--name", self.name, "--port", self.port, "--memory-limit", "2GB"
        self.run("agent", "--background", *flags)
        self.port = int(self.node(self.name)["address"].rpartition(":")[2])

    def update(self):
        self.source = None
        assert "thunderloom agent --stop" in self.error_of("status")
        assert self.run("agent", "--stop").stdout == "The agent has stopped.\n"
        self.start()

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def node(self, name):
        return next(node for node in self.status()["nodes"] if node["name"] == name)

    def deployments(self):
        return [(item["state"], item["plan"]) for item in self.status()["deployments"]]

    def pair_arguments(self):
        return "pair", f"127.0.0.1:{self.port}", self.status()["pairing_code"] or "000000"


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.5)


@pytest.fixture
def macs(tmp_path, released_source):
    """Two paired agents of the release."""
    a, b = (Mac(name, tmp_path / name, released_source) for name in "ab")
    with ExitStack() as stack:
        for mac in a, b:
            stack.callback(mac.run, "agent", "--stop")
            mac.start()
        assert a.node("a")["versions"]["thunderloom"] == "0.1.0"
        a.run(*b.pair_arguments())
        yield a, b


@pytest.mark.parametrize("coordinator_first", [True, False])
def test_pairings_chats_and_the_deployment_return_once_both_macs_are_updated(
    macs, tiny_model, coordinator_first
):
    prompt = "run", tiny_model, "--prompt", "Hi", "--max-tokens", 4, "--temperature", 0
    reply = macs[0].run(*prompt, "--plan", "a:0-2,b:3-5").stdout
    chats = macs[0].home / "chats.sqlite"
    macs[0].python("-c", SAVE_CHAT_IN_RELEASE, chats, reply)
    (deployment,) = macs[0].status()["deployments"]
    first, second = sorted(
        macs, key=lambda mac: (mac.name == deployment["coordinator"]) != coordinator_first
    )

    first.update()
    fix = f"Update Thunderloom on {second.name}."
    wait_until(lambda: (first.node(second.name)["offline_reason"] or "").endswith(fix))
    wait_until(lambda: (second.node(first.name)["offline_reason"] or "").endswith(fix))
    assert fix in [warning["fix"] for warning in first.status()["warnings"]]
    assert "Update Thunderloom on the Mac at" in first.error_of(*second.pair_arguments())
    assert "Update Thunderloom on this Mac." in second.error_of(*first.pair_arguments())
    if coordinator_first:
        assert first.deployments() == [("waiting", deployment["plan"])]

    second.update()
    for mac in macs:
        wait_until(lambda mac=mac: mac.deployments() == [("ready", deployment["plan"])])
        assert {node["versions"]["thunderloom"] for node in mac.status()["nodes"]} == {__version__}
    assert first.status()["deployments"][0]["id"] == deployment["id"]
    assert first.run(*prompt).stdout == reply
    assert [turn.text for turn in ChatStore(chats).load("c1").turns] == ["Hi", reply]

"""A command that finds an agent of another release can end it, and never talks to it."""

import fcntl
import subprocess
import sys

import pytest

from tests.support.cluster import in_process
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node.state_folder.lock import lock_state_folder
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Contact, Home, Origin
from thunderloom.protocol.stored import write_stored
from thunderloom.protocol.version_check import VersionMismatchError

HOLD_LOCK = """
import fcntl, sys
fcntl.flock(file := open(sys.argv[1], "a"), fcntl.LOCK_EX)
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture
def start_process():
    """Starts a process that locks a file, and names it in the state folder's contact file."""
    home, started = Home.default(), []
    home.create()

    def start(release, lock_file=home.lock_file):
        command = [sys.executable, "-c", HOLD_LOCK, lock_file]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        started.append(process)
        process.stdout.readline()
        contact = Contact(port=0, token="", pid=process.pid, origin=Origin(release=release))
        write_stored(home.contact_file, contact)
        return process

    yield start
    for process in started:
        process.communicate()


@pytest.mark.parametrize(
    ("release", "fix"), [("0.1.0", "thunderloom agent --stop"), ("99.0", "Update this copy")]
)
async def test_the_client_names_both_releases_and_the_fix(start_process, release, fix):
    start_process(release)
    async with Client() as client:
        for call in client.status, client.is_running:
            with pytest.raises(VersionMismatchError, match=f"runs {release}.*{fix}"):
                await call()


def test_stop_ends_an_agent_of_any_release(start_process):
    process = start_process("0.1.0")
    with pytest.raises(ThunderloomError, match="already runs"), lock_state_folder(Home.default()):
        pass
    assert in_process("agent", "--stop") == "The agent has stopped.\n"
    with lock_state_folder(Home.default()):
        assert process.wait(10)


def test_a_process_that_reuses_a_crashed_agents_pid_is_left_alone(start_process, tmp_path):
    Home.default().lock_file.touch()
    process = start_process("0.1.0", lock_file=tmp_path / "unrelated")
    assert in_process("agent", "--stop") == "No agent is running.\n"
    assert '"nodes": []' in in_process("status", "--json")
    assert process.poll() is None


def test_the_lock_excludes_a_plain_flock():
    home = Home.default()
    with lock_state_folder(home), home.lock_file.open("a") as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

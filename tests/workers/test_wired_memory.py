"""A worker keeps its weights wired while idle, and unwires them however it is asked to end."""

import asyncio
import subprocess
import sys
from types import SimpleNamespace

import pytest

from thunderloom.domain.units import GB
from thunderloom.workers import process
from thunderloom.workers.process import WorkerProcess, worker_environment

REFRESH = "MLX_METAL_RESIDENCY_REFRESH_INTERVAL_MS"
BLOCKED_WORKER = """
import sys, threading
from unittest.mock import patch
from thunderloom.engine import agent_pipe
with patch.object(agent_pipe, "WorkerConfig"):
    pipe = agent_pipe.AgentPipe()
import mlx.core as mx
from thunderloom.engine.device import release_wired_memory
mx.metal.is_available = lambda: True
mx.set_wired_limit = lambda limit: print("wired", limit, file=sys.stderr, flush=True)
pipe.before_exit = release_wired_memory
print("ready", file=sys.stderr, flush=True)
threading.Event().wait()
"""


def test_residency_is_refreshed_only_for_wired_memory(monkeypatch):
    wired, unwired = (SimpleNamespace(wired_memory=each, fast_sync=False) for each in (True, False))
    assert worker_environment(wired)[REFRESH] == "1000"
    assert REFRESH not in worker_environment(unwired)
    monkeypatch.setenv(REFRESH, "0")
    assert worker_environment(wired)[REFRESH] == "0"


@pytest.mark.parametrize("end", [lambda worker: worker.stdin.close(), subprocess.Popen.terminate])
def test_a_blocked_worker_unwires_its_memory_before_it_exits(end):
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([sys.executable, "-c", BLOCKED_WORKER], **pipes) as worker:
        worker.stdin.write("{}\n")
        assert worker.stderr.readline() == "ready\n"
        end(worker)
        assert worker.stderr.read() == "wired 0\n"


@pytest.mark.parametrize(("held_bytes", "status"), [(400 * GB, 0), (0, -9)])
async def test_a_large_worker_gets_longer_to_exit(monkeypatch, held_bytes, status):
    monkeypatch.setattr(process, "_EXIT_TIMEOUT_S", 0)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    child = await asyncio.create_subprocess_shell("cat; exec sleep 0.3", **pipes)
    await WorkerProcess(child, "a").end(held_bytes)
    assert child.returncode == status

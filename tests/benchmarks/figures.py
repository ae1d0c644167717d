"""`make figures`: the measurements in docs/dev/benchmarks.md. Run it on an idle machine.

It needs root on Linux, for network namespaces, and Xvfb and xdotool, for the window.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import get_args

import psutil

from tests.support import chains
from tests.support.cluster import STORY, eventually, request_for, until
from tests.support.namespaces import FAR_ADDRESS, agents_on_a_cable, find_each_other
from tests.support.simulated_clusters import sixteen_unequal_macs
from thunderloom.domain.deployment import Workload
from thunderloom.domain.speed import Goal
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.planner.search import best_plans
from thunderloom.protocol.client import Client
from thunderloom.protocol.home import Home

MODEL = "smollm2-135m"
RUNS = 5


def report(name, values, unit):
    print(
        f"{name}: {median(values):.3g} {unit} ({min(values):.3g} to {max(values):.3g})", flush=True
    )


def discovery(folder):
    waits = []
    for run in range(RUNS):
        with agents_on_a_cable(folder / str(run)) as cable:
            find_each_other(cable)
            waits.append(time.monotonic() - cable.started_s)
    report("From starting the second agent's process until each lists the other", waits, "s")


def probed_rate(folder):
    with agents_on_a_cable(folder) as cable:
        chains.pair(cable.near, cable.far, FAR_ADDRESS)
        link = chains.wait_until(cable.near, lambda status: status.links).links[0]
    print(f"Capacity of a 100 Mbit/s link: {link.capacity_bytes_per_s * 8e-6:.1f} Mbit/s")


def search():
    """Llama 405B's 126 layers on 16 unequal Macs. Each run has a new process."""
    for goal in get_args(Goal):
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
            waits = list(fresh.map(time_search, [goal] * RUNS))
        report(f"Searching 126 layers on 16 Macs, for the goal {goal}", waits, "s")


def time_search(goal):
    spec, status = describe_for_planning("llama-3.1-405b", "4"), sixteen_unequal_macs()
    began = time.process_time()
    best_plans(spec, status, Workload(), goal)
    return time.process_time() - began


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def window(folder):
    with started("Xvfb", "-displayfd", "1", "-nolisten", "tcp", stdout=subprocess.PIPE) as screen:
        os.environ["DISPLAY"] = f":{int(screen.stdout.readline())}"
        os.environ["THUNDERLOOM_HOME"] = str(folder)
        find = ["xdotool", "search", "--onlyvisible", "--name", "Thunderloom"]
        waits = []
        for run in range(RUNS):
            began = time.monotonic()
            with started(
                sys.executable, "-m", "thunderloom", "--local-nodes=2", f"--model={MODEL}"
            ) as app:
                while subprocess.run(find, capture_output=True, check=False).returncode:
                    time.sleep(0.05)
                waits.append(time.monotonic() - began)
                if run == RUNS - 1:
                    asyncio.run(idle(Home(folder), psutil.Process(app.pid)))
    report("From the command until the window is on screen", waits, "s")


async def idle(home, app):
    await eventually(home.contact)
    async with Client(home) as client:
        status = await until(client, lambda s: s.deployments and s.deployments[0].state == "ready")
        (deployment,) = status.deployments
        async for _ in client.generate(deployment.id, request_for(STORY, max_tokens=16)):
            pass
    names = {app.pid: "window"} | {node.agent_pid: f"agent {node.name}" for node in status.nodes}
    names |= {worker.pid: f"worker {worker.node}" for worker in deployment.workers}
    await asyncio.sleep(5)
    processes = {name: psutil.Process(pid) for pid, name in names.items()}
    for process in processes.values():
        process.cpu_percent()
    await asyncio.sleep(30)
    print("Idle:", ", ".join(f"{name} {p.cpu_percent():.1f}%" for name, p in processes.items()))


if __name__ == "__main__":
    os.environ["THUNDERLOOM_HOST"] = "127.0.0.1"
    search()
    with tempfile.TemporaryDirectory() as scratch:
        window(Path(scratch, "window"))
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        discovery(Path(scratch, "discovery"))
        probed_rate(Path(scratch, "probe"))

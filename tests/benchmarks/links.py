"""`make links`: encrypted links beside trusted ones. It needs root on Linux, and idle cores."""

import argparse
import asyncio
import multiprocessing
import os
import socket
import tempfile
import time
import uuid
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from math import nan
from pathlib import Path
from statistics import median

import psutil

from tests.support import chains
from tests.support.cluster import request_for, set_trust, stop_all
from tests.support.network import network
from thunderloom.cluster.links.port_forward import PortForward, forward_port
from thunderloom.cluster.links.tcp_probe import receive_probe, send_probe
from thunderloom.domain.deployment import DeployRequest
from thunderloom.domain.privacy import LOOPBACK
from thunderloom.domain.tuning import Tuning
from thunderloom.node.identity import Identity

MODEL, PLAN = "smollm2-135m", "a:0-14,b:15-29"
TUNING = Tuning(speculation="off", chunk_tokens=128)
MESSAGE = "The keeper climbed the stairs and lit the lamp. " * 40
IDLE_S = 20


def spread(values):
    return f"{median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


async def time_model(client):
    """The first reply warms the workers up."""
    deployment = await client.deploy(DeployRequest(model=MODEL, plan=PLAN, tuning=TUNING))
    phases = {}  # when each was first seen

    def note_phases(now):
        for worker in now.workers:
            phases.setdefault(worker.phase, time.monotonic())

    await client.wait_ready(deployment.id, note_phases)
    for tokens in 4, 48:
        request = request_for(MESSAGE, min_tokens=tokens, max_tokens=tokens)
        fresh = request.model_copy(update={"cache_salt": uuid.uuid4().hex})
        (result,) = await client.complete(deployment.id, fresh)
    loading_s = phases.get("loading", phases["ready"])
    return {
        "forming and proving the ring, s": loading_s - phases.get("connecting", loading_s),
        "decode, tok/s": 1000 / median(result.token_latencies_ms[1:]),
        "prefill, tok/s": 1000 * result.prompt_tokens / result.time_to_first_token_ms,
    }


async def idle_percent(client):
    status = await client.status()
    pids = [node.agent_pid for node in status.nodes] + [
        w.pid for w in status.deployments[0].workers
    ]
    await asyncio.sleep(5)
    processes = list(map(psutil.Process, pids))
    before = sum(sum(each.cpu_times()[:2]) for each in processes)
    await asyncio.sleep(IDLE_S)
    return 100 * (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / IDLE_S


async def compare(client, runs):
    figures = defaultdict(lambda: defaultdict(list))
    for run in range(runs):
        for is_trusted in (True, False)[:: 1 if run % 2 else -1]:
            await stop_all(client)
            await set_trust(client, is_trusted)
            await client.measure_links()
            found = {"all-reduce, ms": (await client.status()).link("a", "b").all_reduce_ms}
            for name, value in (found | await time_model(client)).items():
                figures[name][is_trusted].append(value)
    for name, by_trust in figures.items():
        ratios = [a / b if b else nan for a, b in zip(by_trust[False], by_trust[True], strict=True)]
        encrypted, trusted = spread(by_trust[False]), spread(by_trust[True])
        print(f"{name}: encrypted {encrypted}, trusted {trusted}, ratio {spread(ratios)}")
    await set_trust(client, False)
    print(f"idle and encrypted, all processes: {await idle_percent(client):.2f}% of a core")


def tunnel_end(home, other_home, port, is_exit, ports):
    own, other = Identity.load(home), Identity.load(other_home).certificate
    tls = {"tls": own.server_tls_for(other)} if is_exit else {"onward_tls": own.client_tls(other)}

    async def serve():
        async with forward_port(PortForward(LOOPBACK, None, (LOOPBACK, port), True, **tls)) as own:
            ports.put(own)
            await asyncio.Future()

    asyncio.run(serve())


def probe(homes):
    """The round trip in ms and the MB/s on loopback: through a tunnel, if `homes` has its ends."""
    ends, ports = [], multiprocessing.Queue()
    with socket.create_server((LOOPBACK, 0)) as listener, ThreadPoolExecutor(1) as thread:
        port = listener.getsockname()[1]
        for home, other in zip(homes, homes[::-1], strict=True):
            arguments = home, other, port, not ends, ports
            ends.append(multiprocessing.Process(target=tunnel_end, args=arguments))
            ends[-1].start()
            port = ports.get()
        receiving = thread.submit(receive_probe, listener, b"key")
        rtt_ms, _ = send_probe(f"{LOOPBACK}:{port}", b"key")
    for end in ends:
        end.terminate()
        end.join()
    return rtt_ms, receiving.result()[0] / 1e6


def time_tunnel(homes, runs):
    added_ms, rates = [], []
    for _ in range(runs):
        (direct_ms, _), (tunnelled_ms, rate) = probe([]), probe(homes)
        added_ms.append((tunnelled_ms - direct_ms) / 2)
        rates.append(rate)
        time.sleep(0.2)
    print(f"a tunnel adds {spread(added_ms)} ms to a hop, and carries {spread(rates)} MB/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as scratch, network(Path(scratch)) as net:
        a, b = map(net.host, "ab")
        net.cable(a, b, "10.1.0", 10_000)
        net.start_agents(a, b)
        chains.pair(a, b, "10.1.0.2")
        chains.wait_until(a, lambda status: len(status.links) == 2)
        time_tunnel([a.home, b.home], 3 * runs)
        chains.using(a, lambda client: compare(client, runs))

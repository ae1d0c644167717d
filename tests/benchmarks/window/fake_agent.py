"""A fake agent for eight simulated Macs. It serves the real control routes in its own process.

It answers every message with `long_reply`, with a sample for each token, and sends a new status as
often as a real agent may. At a `speed` above 1, its clock runs that much faster.
"""

import asyncio
import os
import random
import socket
import time
from itertools import count, pairwise

from tests.benchmarks.window.replies import long_reply, tokens_of
from tests.support.simulated_clusters import macs
from thunderloom.domain.activity import MAX_EVENTS, ActivityEvent
from thunderloom.domain.api import ApiSettings, ApiState
from thunderloom.domain.deployment import Deployment, WorkerStatus, Workload
from thunderloom.domain.inventory import Inventory
from thunderloom.domain.metrics import (
    MAX_SAMPLES,
    EngineStats,
    LinkBytes,
    NodeLoad,
    NodeTiming,
    StepSample,
)
from thunderloom.domain.node import Load
from thunderloom.domain.plan import Plan, Stage
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.request import Finished, Prefill, Result, Token
from thunderloom.domain.units import GB
from thunderloom.launch.upgrade import own_origin
from thunderloom.models.planner_inputs.config_only import describe_for_planning
from thunderloom.protocol import control
from thunderloom.protocol.activity import ACTIVITY
from thunderloom.protocol.home import Contact
from thunderloom.protocol.http_server import Access, serve
from thunderloom.protocol.model_store import WATCH_INVENTORY
from thunderloom.protocol.route_table import RouteTable
from thunderloom.protocol.stored import write_stored
from thunderloom.serving.metrics import SampleFeed

TOKENS_PER_S = 200
NODES = [f"Studio {n}" for n in range(1, 9)]

_STEP_MS = 1000 / TOKENS_PER_S
_TOKENS_PER_MESSAGE = 4  # a leader batches 20 ms of steps into one message
_STATUS_S = 0.1
_EVENT_S = 10


class FakeClusterAgent:
    def __init__(self, speed):
        self._speed, self._began_s, self._random = speed, time.time(), random.Random(0)
        self._spec = describe_for_planning("llama-3.1-405b", "4")
        self._macs = macs("thunderbolt5-rdma", **dict.fromkeys(NODES, ("M3 Ultra", 96)))
        cuts = pairwise(self._spec.layer_count * n // len(NODES) for n in range(len(NODES) + 1))
        stages = (Stage.on(node, a, b - 1) for node, (a, b) in zip(NODES, cuts, strict=True))
        self._plan = Plan.of(*stages)
        self._tokens, self._generated, self._running = tokens_of(long_reply()), 0, 0
        self._costs = [self._cost() for _ in range(97)]
        self._feed = SampleFeed()
        for index in range(MAX_SAMPLES):
            ended_s = self._began_s - (MAX_SAMPLES - index) / TOKENS_PER_S
            self._feed.add(self._sample("earlier", index, ended_s))

    def routes(self):
        routes = RouteTable()
        routes.on_call(control.STATUS, lambda _: asyncio.sleep(0, self._status()))
        routes.on_call(control.DESCRIBE, lambda _: asyncio.sleep(0, self._spec))
        routes.on_call(control.API, lambda _: asyncio.sleep(0, ApiState(settings=ApiSettings())))
        routes.on_call(control.COUNT_TOKENS, lambda _: asyncio.sleep(0, 9))
        routes.on_stream(control.WATCH, self._watch)
        routes.on_stream(control.GENERATE, self._generate)
        routes.on_stream(control.SAMPLES, lambda message: self._feed.watch(message.after_s))
        routes.on_stream(ACTIVITY, self._activity)
        routes.on_stream(WATCH_INVENTORY, self._library)
        return routes

    def _now_s(self):
        return self._began_s + (time.time() - self._began_s) * self._speed

    async def _watch(self, _):
        while True:
            yield self._status()
            await asyncio.sleep(_STATUS_S)

    async def _library(self, _):
        yield Inventory()
        await asyncio.Future()

    async def _activity(self, _):
        def event(time_s):
            node = self._random.choice(NODES)
            return ActivityEvent(
                time_s=time_s, title=f"{node} came back", cause="It woke.", node=node
            )

        yield tuple(event(self._began_s - _EVENT_S * n) for n in range(MAX_EVENTS, 0, -1))
        while True:
            await asyncio.sleep(_EVENT_S / self._speed)
            yield (event(self._now_s()),)

    async def _generate(self, message):
        began_s, self._running = self._now_s(), 1
        yield Prefill(done_tokens=0, prompt_tokens=9, cached_tokens=0)
        for index, text in enumerate(self._tokens):
            ended_s = began_s + (index + 1) / TOKENS_PER_S
            if index % _TOKENS_PER_MESSAGE == 0:
                await asyncio.sleep((ended_s - self._now_s()) / self._speed)
            self._feed.add(self._sample(message.request.id, index, ended_s))
            self._generated += 1
            yield Token(id=index, text=text, latency_ms=_STEP_MS)
        self._running = 0
        yield Finished(result=self._result())

    def _result(self):
        total = len(self._tokens)
        return Result(
            text="".join(self._tokens),
            tokens=self._tokens,
            token_ids=range(total),
            prompt_tokens=9,
            cached_tokens=0,
            completion_tokens=total,
            latency_ms=total * _STEP_MS,
            time_to_first_token_ms=_STEP_MS,
            tokens_per_second=TOKENS_PER_S,
            token_latencies_ms=[_STEP_MS] * total,
            finish_reason="end_of_sequence",
            plan=self._plan,
        )

    def _cost(self):
        computes_ms = (round(self._random.uniform(0.4, 0.55), 3) for _ in NODES)
        timings = [
            NodeTiming(node=node, compute_ms=ms, transfer_ms=0.05, wait_ms=4.4)
            for node, ms in zip(NODES, computes_ms, strict=True)
        ]
        sizes = (self._random.randint(32_768, 36_000) for _ in count())
        hops = pairwise([*NODES, NODES[0]])
        links = [LinkBytes(source=a, target=b, bytes=next(sizes)) for a, b in hops]
        step = {"request_id": "", "token_index": 0, "tokens": 1, "ended_s": 0}
        return StepSample(
            **step, latency_ms=_STEP_MS, nodes=timings, links=links, replica=f"{self._plan}"
        )

    def _sample(self, request_id, index, ended_s):
        step = {"request_id": request_id, "token_index": index, "ended_s": ended_s}
        return self._costs[index % len(self._costs)].model_copy(update=step)

    def _status(self):
        """Return a status in which every Mac's load and the engine stats have changed."""
        draw = self._random.randint
        nodes = [
            node.model_copy(
                update={
                    "load": Load(available_bytes=draw(80 * GB, 81 * GB), gpu_percent=draw(5, 99))
                }
            )
            for node in self._macs.nodes
        ]
        loads = [
            NodeLoad(node=node, busy=0.1, recent_busy=draw(9, 12) / 100, memory_bytes=30 * GB)
            for node in NODES
        ]
        counts = {"generated_tokens": self._generated, "running": self._running}
        deployment = Deployment(
            id="scripted",
            epoch=1,
            model=self._spec.source.ref,
            plan=self._plan,
            workload=Workload(context_tokens=16_384),
            coordinator=NODES[0],
            state="ready",
            workers=[
                WorkerStatus(node=node, phase="ready", weight_bytes=29 * GB) for node in NODES
            ],
            tallies=[EngineStats(leader=NODES[-1], busy_ms=8, compute_ms=1, nodes=loads, **counts)],
        )
        return self._macs.model_copy(update={"nodes": tuple(nodes), "deployments": (deployment,)})


def run(home, speed):
    async def serve_for_ever():
        listener = socket.create_server(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        contact = Contact(port=port, token="scripted", pid=os.getpid(), origin=own_origin())
        denial = ThunderloomError.of("input", "This agent denies nobody.", "")
        access = Access(lambda _: True, FakeClusterAgent(speed).routes(), RouteTable(), denial)
        async with serve(listener, access):
            write_stored(home.contact_file, contact)
            await asyncio.Future()

    asyncio.run(serve_for_ever())

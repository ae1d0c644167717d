"""When a node lets itself be profiled."""

from contextlib import aclosing

import pytest

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Deployment, Workload
from thunderloom.domain.metrics import EngineStats
from thunderloom.domain.node import Versions
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.node.changes import ChangeNotifier
from thunderloom.node.profiling import profiler
from thunderloom.node.profiling.process import profiling_lock
from thunderloom.protocol.home import Home
from thunderloom.protocol.profiling import NodeProfileRequest

ANSWERING = Deployment(
    id="d",
    epoch=1,
    model="m",
    plan=Plan.parse("a:0-29"),
    workload=Workload(),
    coordinator="a",
    state="ready",
    workers=(),
    tallies=(EngineStats(leader="a", running=1),),
)


def profile_updates(folder, *deployments):
    node = make_node("a", this_mac=True, versions=Versions(thunderloom="1", protocol=1))
    status = Status(nodes=(node,), deployments=deployments)
    order = NodeProfileRequest(
        node="a", spec=make_spec(), config={}, context_tokens=16, float32_fits=False, again=False
    )
    return aclosing(
        profiler.Profiler(Home(folder), node, lambda: status, ChangeNotifier()).profile(order)
    )


async def test_it_waits_for_replies_to_end_and_then_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr(profiler, "_IDLE_WAIT_S", 0.01)
    activities = []

    async def listen():
        async with profile_updates(tmp_path, ANSWERING) as stream:
            async for update in stream:
                activities.append(update.doing)

    with pytest.raises(ThunderloomError, match="loading or answering"):
        await listen()
    assert activities[-1] == "Waiting for its model to be idle"


async def test_nodes_on_one_machine_take_turns(tmp_path):
    async with profile_updates(tmp_path) as stream:
        with profiling_lock() as take_turn:
            take_turn()
            assert (await anext(stream)).doing == "Waiting for another profile"
        assert (await anext(stream)).doing == "Starting"

"""Memory that other apps hold is not free, and memory that our own workers hold is not theirs."""

from types import SimpleNamespace

import pytest

from tests.support.specs import make_node, make_spec
from thunderloom.domain.deployment import Workload
from thunderloom.domain.node import DeviceChoice, Load, NodeSettings
from thunderloom.domain.plan import Plan
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.units import GB
from thunderloom.node.changes import ChangeNotifier
from thunderloom.planner.memory_model.footprint import footprints
from thunderloom.planner.validation import find_problems
from thunderloom.protocol.worker import Assignment
from thunderloom.workers.supervisor import Supervisor


def test_a_worker_that_loads_or_is_replaced_changes_nothing_about_other_apps():
    for held_gb in (0, 12, 30):
        load = Load(available_bytes=(40 - held_gb) * GB, worker_bytes=held_gb * GB)
        node = make_node("a", 48, load=load, reserved_bytes={"d": 32 * GB})
        assert (node.free_bytes(), node.free_bytes(replacing="d")) == (8 * GB, 40 * GB)


def test_more_available_memory_than_is_usable_adds_nothing():
    assert make_node("a", 48, load=Load(available_bytes=60 * GB)).free_bytes() == 48 * GB


@pytest.mark.parametrize(("usable_gb", "fix"), [(48, "Close apps on a"), (24, "Move layers")])
def test_closing_apps_is_advised_only_if_it_would_be_enough(usable_gb, fix):
    nodes = [make_node("a", usable_gb, load=Load(available_bytes=20 * GB))]
    (problem,) = find_problems(make_spec(), Plan.parse("a:0-29"), nodes, Workload())
    assert f"Other apps hold {usable_gb - 20} GB more" in problem.cause
    assert problem.fix.startswith(fix)


def test_a_mac_can_be_told_to_take_memory_from_other_apps():
    busy, plan = {"load": Load(available_bytes=20 * GB)}, Plan.parse("a:0-29")
    (problem,) = find_problems(make_spec(), plan, [make_node("a", 48, **busy)], Workload())
    assert "turn off its Leave Memory to Other Apps" in problem.fix
    node = make_node("a", 48, **busy, settings=NodeSettings(spare_other_apps=False))
    assert not find_problems(make_spec(), plan, [node], Workload())


@pytest.mark.parametrize(("device", "is_widened"), [("metal", False), ("cpu", True)])
async def test_only_a_cpu_reserves_memory_for_float32(tmp_path, device, is_widened):
    hardware = SimpleNamespace(device=DeviceChoice(device=device))
    machine = SimpleNamespace(
        usable_bytes=480 * GB, load=Load(), settings=NodeSettings(), hardware=hardware
    )
    plan, spec = Plan.parse("a:0-29"), make_spec()
    place = {"deployment": "d", "epoch": 1, "node": "a", "address": None, "secret": ""}
    job = Assignment(
        spec=spec, replica=plan.replicas[0], workload=Workload(), device="auto", **place
    )
    supervisor = Supervisor(machine, tmp_path / "log", ChangeNotifier(), None, lambda *_: True, int)
    lease = supervisor._admit(job)
    assert lease.float32_fits  # in case the GPU fails this model's test
    assert (
        lease.reserved_bytes > footprints(spec, plan, Workload())["a"].total_bytes
    ) is is_widened
    lease.end()
    await supervisor.await_all_exits()


async def test_the_supervisor_refuses_a_worker_when_other_apps_have_grown(tmp_path):
    machine = SimpleNamespace(
        usable_bytes=48 * GB, load=Load(available_bytes=20 * GB), settings=NodeSettings()
    )
    (replica,) = Plan.parse("a:0-29").replicas
    place = {"deployment": "d", "epoch": 1, "node": "a", "address": None, "secret": ""}
    job = Assignment(spec=make_spec(), replica=replica, workload=Workload(), device="cpu", **place)
    with pytest.raises(ThunderloomError, match="Close apps on a"):
        await anext(
            Supervisor(
                machine, tmp_path / "log", ChangeNotifier(), None, lambda *_: True, int
            ).host(job)
        )

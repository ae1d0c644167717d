"""How the self-test fails. tests/app/settings/test_self_test.py runs it whole."""

from pathlib import Path

import pytest

from tests.support.fake_macs import FakeMac
from tests.support.wiring import both_ways, status_of
from thunderloom.cli.checkup import doctor, self_test, trial
from thunderloom.cli.checkup.speed_check import judge_memory
from thunderloom.cli.checkup.two_macs_check import check_two_macs, choose_partner, judge_transport
from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.node import Node, NodeSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.domain.status import Status
from thunderloom.domain.transport import JacclConfig, Transport
from thunderloom.domain.units import GB
from thunderloom.engine.self_test.text_models import write_text_model
from thunderloom.models.hub.token_storage import PrivateFile
from thunderloom.protocol.home import Home


def test_the_tokens_vary_and_a_wrong_one_is_a_failure_with_a_fix(tmp_path):
    case = write_text_model(tmp_path)
    assert len(set(case.token_ids)) > 8
    check = trial.compare("Tensor", "Two workers", (*case.token_ids[:-1], 0), case)
    assert check.level == "fail"
    assert f"but mlx-lm on the CPU gives {case.token_ids}. Run it again with" in check.text


async def test_the_model_runs_with_a_paired_mac_and_leaves_nothing_there(client, tmp_path):
    checks = [check async for check in check_two_macs(client, write_text_model(tmp_path / "m"))]
    assert [(check.level, check.topic) for check in checks] == [
        ("ok", "Two Macs"),
        ("ok", "Two Macs"),
        ("note", "RDMA"),
    ]
    assert "used TCP (Loopback)" in checks[-1].text
    assert not (await client.status()).deployments
    stored = (model for shelf in (await client.library()).shelves for model in shelf.models)
    assert str(tmp_path / "m") not in {model.source.ref for model in stored}


def test_rdma_is_tried_where_it_is_ready_and_fails_if_it_falls_back():
    own = Node(id="a", name="a", online=True, this_mac=True)
    paused = Node(id="b", name="b", online=True, settings=NodeSettings(paused=True))
    assert choose_partner(status_of([own, paused])) is None
    assert choose_partner(status_of([own, "b", "c"], both_ways("ac", rdma=True))) == "c"
    fabric = JacclConfig(ring=False, devices=())
    rdma = Transport(leader="a", kind="jaccl-mesh", reason="", fabric=fabric)
    assert judge_transport(rdma).level == "ok"
    failed = judge_transport(rdma.fallback("It timed out."))
    assert (failed.level, "It timed out. Plug the cable in again" in failed.text) == ("fail", True)


@pytest.mark.parametrize(
    ("wired", "is_released", "level", "words"),
    [
        ((GB, GB), True, "ok", "stayed wired"),
        ((GB, -5), True, "fail", "while idle. Stop other models"),
        ((GB, GB), False, "fail", "Restart this Mac"),
    ],
)
def test_weights_must_stay_wired_and_then_be_released(wired, is_released, level, words):
    check = judge_memory(GB, wired, is_released)
    assert (check.level, words in check.text) == (level, True)


@pytest.mark.parametrize(
    ("facts", "levels"), [({}, ["ok", "ok"]), ({"denied": True, "firewall_level": 2}, ["fail"] * 2)]
)
def test_a_macs_permission_and_firewall_each_get_one_line(facts, levels):
    node = FakeMac("A", **facts).node(this_mac=True)
    checks = [*doctor._permissions(node), *doctor._setup(Status(nodes=(node,)))]
    found = [(check.topic, check.level) for check in checks if check.topic != "Set-up"]
    assert found == list(zip(["Local Network", "Firewall"], levels, strict=True))


async def test_what_is_broken_fails_and_is_reported(tmp_path, monkeypatch):
    async def broken_bonjour(*_):
        yield DoctorCheck.of("note", "Bonjour", "This Mac cannot discover itself.")

    (tmp_path / "mlx.py").write_text("raise ImportError('libmlx is damaged')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(self_test, "run_checks", broken_bonjour)
    monkeypatch.setattr(PrivateFile, "read", lambda _: "another token")
    assert not await doctor.show_checks(self_test.run_self_test(Home.default(), None, None))
    report = Home.default().self_test_report.read_text()
    assert "Failed: Bonjour, Keychain, Models\n" in report
    assert "libmlx is damaged. Reinstall" in report


def test_a_report_has_logs_only_after_a_failure():
    logs = {"node1/worker.log": "\x1b[2Jx.py failed", "node1/start.log": ""}
    failed = self_test.describe([DoctorCheck.of("fail", "Tensor", "It hung.")], logs)
    assert failed.endswith("fail Tensor: It hung.\n\n--- node1/worker.log\n[2Jx.py failed\n")
    assert "worker.log" not in self_test.describe([DoctorCheck.of("ok", "Tensor", "It ran.")], logs)


def test_a_report_names_no_person_mac_address_or_key():
    private = f"Ada 2+Ada: {Path.home()}/x.py /Users/ada/y 192.168.1.20 127.0.0.1 hf_{'a' * 30}"
    assert self_test.redact(private, ["Ada", "Ada 2"]) == (
        "Mac 2+Mac 1: ~/x.py /Users/<withheld>/y 192.168.x.x 127.0.0.1 <withheld>"
    )


async def test_a_report_that_cannot_be_written_is_refused_before_the_test_runs(tmp_path):
    with pytest.raises(ThunderloomError, match="Name another file"):
        await anext(self_test.run_self_test(Home.default(), None, tmp_path / "no" / "report.txt"))

"""An agent whose app bundle was replaced starts no process until it has restarted."""

import plistlib

import psutil
import pytest

from tests.support.cluster import ask, deploy, until
from thunderloom.cluster.links.all_reduce_probe import all_reduce_probe
from thunderloom.domain.problem import ThunderloomError
from thunderloom.node import hardware, installation
from thunderloom.node.system import this_system
from thunderloom.protocol.bundle import BUILD_KEY, Bundle


@pytest.fixture
def replace_bundle(tmp_path, monkeypatch):
    bundle = Bundle(tmp_path / "Thunderloom.app")
    bundle.info_file.parent.mkdir(parents=True)
    bundle.info_file.write_bytes(plistlib.dumps({BUILD_KEY: "old"}))
    monkeypatch.setattr(installation, "BUNDLE", bundle)
    monkeypatch.setattr(installation, "BUILD_AT_START", "old")
    return lambda: bundle.info_file.write_bytes(plistlib.dumps({BUILD_KEY: "new"}))


def in_state(state):
    return lambda status: [deployment.state for deployment in status.deployments] == [state]


async def test_a_deployment_waits_for_the_restart_and_then_returns(
    start, tiny_model, replace_bundle, monkeypatch
):
    mac = await start("a")
    (worker,) = (await deploy(mac.client, tiny_model, "a:0-5", context_tokens=256)).workers
    replace_bundle()
    psutil.Process(worker.pid).kill()
    status = await until(mac.client, in_state("waiting"))
    (problem,) = status.deployments[0].problems
    assert problem.cause.startswith("On a: Thunderloom was updated")
    assert status.is_idle  # so the restart is not put off
    assert [event.level for event in mac.agent.journal.events].count("error") == 1  # the kill

    await mac.stop()
    monkeypatch.setattr(installation, "BUILD_AT_START", "new")
    mac = await start("a")
    (deployment,) = (await until(mac.client, in_state("ready"))).deployments
    assert (await ask(mac.client, deployment, "Hi", max_tokens=2)).completion_tokens == 2


async def test_a_first_deployment_waits_and_is_stored(start, tiny_model, replace_bundle):
    mac = await start("a")
    replace_bundle()
    with pytest.raises(ThunderloomError, match="has to restart"):
        await deploy(mac.client, tiny_model, "a:0-5", context_tokens=256)
    await until(mac.client, in_state("waiting"))
    assert tiny_model.name in (mac.home.path / "deployments.json").read_text()


async def test_no_probe_starts(replace_bundle):
    replace_bundle()
    with pytest.raises(ThunderloomError, match="has to restart"):
        hardware.probe_hardware(this_system())
    with pytest.raises(ThunderloomError, match="has to restart"):
        async with all_reduce_probe("127.0.0.1"):
            pass

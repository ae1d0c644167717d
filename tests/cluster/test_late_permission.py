"""Two Macs on which nobody answers the Local Network prompt for a while."""

import time
from pathlib import Path

import pytest

from tests.support import namespaces
from tests.support.network import can_make_namespaces, network
from thunderloom.protocol.client import Client

pytestmark = pytest.mark.skipif(not can_make_namespaces(), reason="needs root on Linux")


async def status_of(host):
    async with Client(host.home) as client:
        return await client.status()


# Left alone, zeroconf queries after 1, 5 and 14 seconds, and then no more.
@pytest.mark.parametrize("denied_s", [6, pytest.param(60, marks=pytest.mark.sweep)])
def test_they_say_what_is_wrong_and_meet_once_allowed(tmp_path, monkeypatch, denied_s):
    monkeypatch.setenv("ALLOWED", str(allowed := tmp_path / "allowed"))
    hook = Path(__file__).with_name("local_network_hook")
    monkeypatch.setenv("PYTHONPATH", str(hook), prepend=":")
    with network(tmp_path) as net:
        hosts = net.host("near"), net.host("far")
        net.cable(*hosts, "10.77.0", namespaces.MEGABITS)
        net.start_agents(*hosts)
        time.sleep(denied_s)
        for host in hosts:
            status = host.run(status_of(host))
            assert not status.nearby
            cause = f"macOS keeps Thunderloom on {host.name} off the local network."
            assert cause in [warning.cause for warning in status.warnings]

        allowed.touch()
        allowed_s = time.monotonic()
        views = namespaces.find_each_other(namespaces.Cable(*hosts, allowed_s))
        print(f"They met after {(waited_s := time.monotonic() - allowed_s):.1f} s.")
        assert waited_s < 5
        assert [view.nearby[0].name for view in views] == ["far", "near"]

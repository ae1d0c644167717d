"""An app that came from a download: Gatekeeper's quarantine, and app translocation."""

import asyncio
import plistlib

import pytest

from thunderloom.launch import upgrade
from thunderloom.launch.connect import connect
from thunderloom.protocol.bundle import BUILD_KEY, Bundle
from thunderloom.protocol.home import Home, Origin


class NewCopy:
    """A new bundle in place of the running one. Gatekeeper kills it until it is approved."""

    def __init__(self, path, monkeypatch):
        self.flags, self.is_whole, self.runs, self.looks = "0083", True, 0, 0
        self.origin = Origin(release="0", bundle=str(path), build="old")
        bundle = Bundle(path)
        bundle.info_file.parent.mkdir(parents=True)
        bundle.info_file.write_bytes(plistlib.dumps({BUILD_KEY: "new"}))
        monkeypatch.setattr(upgrade, "_POLL_INTERVAL_S", 0)
        monkeypatch.setattr(upgrade, "run_tool", self._xattr)
        monkeypatch.setattr(upgrade, "_can_import_agent", self._run)

    async def is_polled(self, times):
        while self.looks < times:  # noqa: ASYNC110
            await asyncio.sleep(0.001)

    def _xattr(self, *_):
        self.looks += 1
        return f"{self.flags};6789abcd;Safari;\n"

    async def _run(self, _):
        self.runs += 1
        return self.is_whole and self.flags == "00c3"


async def test_a_quarantined_copy_is_not_run_until_a_person_approves_it(tmp_path, monkeypatch):
    copy = NewCopy(tmp_path / "Thunderloom.app", monkeypatch)
    agent = asyncio.create_task(upgrade.await_replacement(copy.origin))
    await copy.is_polled(5)
    assert await upgrade.await_replacement(copy.origin, may_prompt=True)  # the window offers Reopen
    assert (copy.runs, agent.done()) == (0, False)
    copy.flags = "00c3"
    assert await agent


async def test_a_copy_that_does_not_run_is_tried_once(tmp_path, monkeypatch):
    copy = NewCopy(tmp_path / "Thunderloom.app", monkeypatch)
    copy.flags, copy.is_whole = "00c3", False
    agent = asyncio.create_task(upgrade.await_replacement(copy.origin))
    await copy.is_polled(5)
    assert copy.runs == 1
    agent.cancel()
    with pytest.raises(asyncio.CancelledError):
        await agent


async def test_the_agent_of_a_translocated_app_ends_with_it(tmp_path, monkeypatch):
    app, home = Bundle(tmp_path / "AppTranslocation/1F/d/Thunderloom.app"), Home(tmp_path / "state")
    monkeypatch.setattr(Bundle, "running", lambda: app)
    async with connect(home, keep_running=True) as connection:
        assert connection.temporary
    assert home.contact() is None

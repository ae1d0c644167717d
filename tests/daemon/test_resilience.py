"""An agent outlasts a full disk, a failing task and a suspension. Damaged files are named."""

import asyncio
import errno
import os
import time

import pytest

from tests.support.cluster import eventually
from thunderloom.cli.checkup.state_files import damaged_files
from thunderloom.daemon import agent as agent_module
from thunderloom.daemon import background
from thunderloom.domain.api import ApiSettings
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol import wire
from thunderloom.protocol.home import Home
from thunderloom.protocol.stored import FORMATS


async def test_a_change_made_on_a_full_disk_is_kept_and_written_later(start, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(agent_module, "_REFRESH_INTERVAL_S", 0.05)
    first, second = await start("a"), await start("b")
    with monkeypatch.context() as disk:
        disk.setattr(os, "fsync", full)
        await first.invite(second)
        with pytest.raises(ThunderloomError, match="The disk is full"):
            await first.client.configure_api(ApiSettings(port=1234))
    await eventually(lambda: '"name": "b"' in (first.home.path / "roster.json").read_text())


async def test_a_background_task_that_fails_is_started_again(monkeypatch):
    monkeypatch.setattr(background, "_FIRST_RETRY_S", 0)
    failures = [OSError(), KeyError()]

    async def work():
        if failures:
            raise failures.pop()

    await background.keep_running(work)
    assert not failures


@pytest.mark.parametrize(
    "name", [*FORMATS, "plans.json", "chats.sqlite", "models/m/r/.thunderloom/manifest.json"]
)
def test_doctor_names_each_damaged_file_and_the_way_out(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text('{"ver' * 100)
    (problem,) = damaged_files(Home(tmp_path))
    assert name in problem.cause
    assert "move it away" in problem.fix


async def test_a_process_that_was_suspended_reads_what_came_meanwhile(monkeypatch):
    monkeypatch.setattr(wire, "READ_TIMEOUT_S", 0.4)
    loop, arrived = asyncio.get_running_loop(), asyncio.Event()
    loop.call_soon(time.sleep, 0.5)
    loop.call_later(0.45, lambda: loop.call_soon(arrived.set))  # just after the timeout is due
    async with wire.silence_timeout():
        await arrived.wait()
    with pytest.raises(TimeoutError):
        async with wire.silence_timeout():
            await asyncio.Event().wait()

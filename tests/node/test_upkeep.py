"""Sleep detection, memory pressure, staying awake, and logs."""

import os
import subprocess
import sys

import psutil
import pytest

from tests.support.cluster import eventually
from thunderloom.daemon.redaction import Redactor, filter_log
from thunderloom.domain.node import Load
from thunderloom.node import system
from thunderloom.node.power import PressureMonitor
from thunderloom.node.sleep import SleepDetector
from thunderloom.node.state_folder.logs import MAX_LOG_BYTES, open_new_log, rotate_logs

TIME = "2026-01-02 03:04:05,678"


@pytest.mark.parametrize(
    ("date_s", "uptime_s", "woke"),
    [(600, 0.5, True), (15, 15, True), (4, 4, False), (2, 0.5, False), (-600, 0.5, False)],
)
def test_a_sleep_shows_as_a_jump_of_the_clocks(date_s, uptime_s, woke):
    clocks = iter([(0, 0), (date_s, uptime_s)])
    assert SleepDetector(lambda: next(clocks)).just_woke == woke


def test_only_sustained_pressure_or_a_battery_is_a_reason_to_free_a_mac():
    monitor = PressureMonitor()

    def at(now_s, **load):
        monitor.observe(Load(**load), now_s)
        return monitor.reason

    assert [at(0, pressure="warning"), at(20, pressure="normal")] == [None, None]
    assert [at(now_s, pressure="critical") for now_s in (25, 54, 55)] == [None, None, "memory"]
    assert [at(60, on_battery=True), at(63)] == ["battery", None]


async def test_caffeinate_runs_for_as_long_as_it_is_needed(tmp_path, monkeypatch):
    tool, arguments_file = tmp_path / "caffeinate", tmp_path / "told"
    tool.write_text(f'#!/bin/sh\necho $$ "$@" > "{arguments_file}"\nexec sleep 60\n')
    tool.chmod(0o755)
    monkeypatch.setattr(system, "CAFFEINATE", str(tool))
    with system.MacOS().kept_awake():
        await eventually(lambda: arguments_file.exists() and arguments_file.read_text())
        pid, *arguments = arguments_file.read_text().split()
        assert arguments == ["-i", "-w", str(os.getpid())]
        assert psutil.pid_exists(int(pid))
    assert not psutil.pid_exists(int(pid))


def test_a_macs_hardware_id_is_read():
    listing = '{\n  "IOPlatformSerialNumber" = "X"\n  "IOPlatformUUID" = "0A1B-2C3D"\n}'
    assert system.MacOS(lambda *_: listing).hardware_id() == "0A1B-2C3D"
    assert system.MacOS(lambda *_: "").hardware_id() is None


def test_a_log_stays_bounded_while_one_process_keeps_writing(tmp_path):
    log = tmp_path / "worker.log"
    script = (
        "import sys\nfor n in sys.stdin: print(n * 2**21, file=sys.stderr, flush=True); print()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with (
        open_new_log(log) as errors,
        subprocess.Popen([sys.executable, "-uc", script], stderr=errors, **pipes) as writer,
    ):
        for number in range(3):
            writer.stdin.write(b"%d\n" % number)
            writer.stdout.readline()
            assert log.stat().st_size < 3 * MAX_LOG_BYTES
            rotate_logs(tmp_path)
            assert sum(path.stat().st_size for path in tmp_path.iterdir()) == MAX_LOG_BYTES
    assert (tmp_path / "worker.old.log").read_bytes().endswith(b"2\n\n")


@pytest.mark.parametrize(
    ("line", "exported"),
    [
        ("KeyError: 'my secret'", "KeyError: <withheld>"),
        ("jinja2.TemplateError: [my secret] x", "jinja2.TemplateError: <withheld>"),
        ("[ring] It failed: NotFound: my secret", "[ring] It failed: NotFound: <withheld>"),
        (f"{TIME} asyncio: Exception in f('my secret')", f"{TIME} asyncio: Exception in f"),
        ("my secret", "    <withheld>"),
        ("RuntimeError: [ring] Too many errors", "RuntimeError: [ring] Too many errors"),
        ('  File "/Users/jo/a.py", line 1, in f', '  File "/Users/<withheld>/a.py", line 1, in f'),
        ("[Errno 2] /Volumes/Disk/Jo Ng/model", "[Errno 2] /Volumes/Disk/<withheld>/model"),
        ("[Errno 5] https://jo:pw@h/f?sig=1 x", "[Errno 5] https://<withheld>@h/f?<withheld> x"),
    ],
)
def test_an_exported_log_holds_only_what_cannot_be_private(line, exported):
    assert Redactor(["/Users/Jo Ng"]).lines(filter_log(line)) == f"{exported}\n"

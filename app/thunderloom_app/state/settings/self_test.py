"""Runs `thunderloom doctor --self-test` as a child process, and streams its checks."""

import asyncio
import os
import signal
import sys
from collections.abc import AsyncGenerator
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE

from PySide6.QtCore import QObject, Signal

from thunderloom.domain.doctor import DoctorCheck
from thunderloom.domain.problem import ThunderloomError
from thunderloom.protocol.home import HOME_VARIABLE, Home
from thunderloom_app.state.background import BackgroundJob, BackgroundRunner, Problems
from thunderloom_app.state.files import export

_CLEANUP_TIMEOUT_S = 15.0


class SelfTestRunner(QObject):
    changed = Signal()

    def __init__(self, background: BackgroundRunner, home: Home) -> None:
        super().__init__()
        self.checks: list[DoctorCheck] = []
        self.is_running = False
        self.problems: Problems = ()
        self._background = background
        self._home = home
        self._job = BackgroundJob()

    @property
    def has_report(self) -> bool:
        return any(check.topic == "Report" for check in self.checks)

    def start(self) -> None:
        self.cancel()
        self.checks, self.is_running, self.problems = [], True, ()
        self._job = self._background.stream(partial(_checks, self._home), self._add, self._end)
        self.changed.emit()

    def cancel(self) -> None:
        self._job.cancel()
        self.is_running = False

    def save_report(self, path: Path) -> None:
        text = partial(self._home.self_test_report.read_text, encoding="utf-8")
        export(self._background, path, text, self._end)

    def _add(self, check: DoctorCheck) -> None:
        self.checks.append(check)
        self.changed.emit()

    def _end(self, problems: Problems) -> None:
        self.is_running, self.problems = False, problems
        self.changed.emit()


async def _checks(home: Home) -> AsyncGenerator[DoctorCheck, None]:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "thunderloom", "doctor", "--self-test", "--json"),
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=PIPE,
        env={**os.environ, HOME_VARIABLE: str(home.path)},
    )
    assert process.stdout
    assert process.stderr
    errors, topic = asyncio.create_task(process.stderr.read()), None
    try:
        async for line in process.stdout:
            yield (check := DoctorCheck.model_validate_json(line))
            topic = check.topic
        await process.wait()
        if topic != "Report":
            last_line = (await errors).decode(errors="replace").strip().rpartition("\n")[2]
            cause = f"The self-test ended early. {last_line}".strip()
            raise ThunderloomError.of("internal", cause, "Run it again.")
    finally:
        errors.cancel()
        await _interrupt(process)


async def _interrupt(process: asyncio.subprocess.Process) -> None:
    """Send SIGINT, so that the self-test stops its nodes and removes its files."""
    if process.returncode is None:
        process.send_signal(signal.SIGINT)
        try:
            await asyncio.wait_for(process.wait(), _CLEANUP_TIMEOUT_S)
        except TimeoutError:
            process.kill()
            await process.wait()
